from ucr.runtime import forget_working_folder

if __name__ == "__main__":
    forget_working_folder()

    from ucr.cli import main

    main()
