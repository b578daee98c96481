def main() -> None:
    try:
        from wheelbisect.cli.app import main as run
    except KeyboardInterrupt:  # it came before the command line could take it
        raise SystemExit(130) from None
    run()


if __name__ == "__main__":
    main()
