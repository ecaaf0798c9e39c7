import gc

if __name__ == "__main__":
    # At the usual threshold, collecting garbage during the imports is a tenth of a short evaluation.
    gc.set_threshold(100_000)

    from data_synth.command import run
    from eval.config import EvalConfig
    from eval.run import evaluate

    run("eval", EvalConfig, evaluate)
