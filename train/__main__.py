from data_synth.command import run
from train.config import TrainConfig


def main(config: TrainConfig) -> None:
    from train.loop import train  # after the config is checked, as it takes seconds

    train(config)


if __name__ == "__main__":
    run("train", TrainConfig, main)
