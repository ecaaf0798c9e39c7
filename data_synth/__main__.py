from ucr.runtime import forget_working_folder

if __name__ == "__main__":
    forget_working_folder()

    from data_synth.tasks import run_task
    from ucr.runtime.command import run

    run("data_synth", dict, run_task)
