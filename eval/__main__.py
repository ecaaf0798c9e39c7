import gc
import runpy
import sys

from ucr.runtime import forget_working_folder

if __name__ == "__main__":
    forget_working_folder()
    # At the usual threshold, collecting garbage during the imports is a tenth of a short evaluation.
    gc.set_threshold(100_000)

    from eval.config import EvalConfig
    from eval.run import evaluate
    from ucr.runtime.command import run

    def main(config: EvalConfig) -> int:
        if config.report:  # sweeps lie above this package, so their report is run as a command of its own
            sys.argv[1:] = [str(config.report), str(config.out)]
            runpy.run_module("train.sweeps.report", run_name="__main__")
        return evaluate(config)

    run("eval", EvalConfig, main)
