import sys

from ucr.runtime import forget_working_folder

if __name__ == "__main__":
    forget_working_folder()
    if any(argument.startswith("+sweep=") for argument in sys.argv[1:]):
        from train.sweeps.command import sweep

        sys.exit(sweep(sys.argv[1:]))

    if {"-m", "--multirun"} & {*sys.argv[1:]}:
        from train.sweeps.command import check_multirun

        if code := check_multirun(sys.argv[1:]):
            sys.exit(code)

    from train.command import main
    from train.config import TrainConfig
    from ucr.runtime.command import run

    run("train", TrainConfig, main)
