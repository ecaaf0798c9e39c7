from data_synth.command import run
from eval.config import EvalConfig
from eval.run import evaluate

if __name__ == "__main__":
    run("eval", EvalConfig, evaluate)
