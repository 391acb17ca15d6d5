def pytest_addoption(parser):
    parser.addoption(
        "--soak-seconds", type=float, default=300, help="how long each soak test keeps calling"
    )
