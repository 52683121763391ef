"""`python -m monai_mvfusion`, which is how torchrun starts a command."""

from monai_mvfusion.cli import main

if __name__ == "__main__":
    main()
