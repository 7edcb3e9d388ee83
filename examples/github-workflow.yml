# Copy this to .github/workflows/. It checks train.py against a torch upgrade on every pull request,
# and puts the report in the job's summary. Anything but a pass fails the job.
name: torch upgrade
on: [pull_request, workflow_dispatch]
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install torchmatrix
        # Set this repository variable to git+ and the URL that you cloned torchmatrix from.
        env:
          SOURCE: ${{ vars.TORCHMATRIX_SOURCE }}
        run: pip install "$SOURCE"
      - name: Check the upgrade
        run: >
          torchmatrix check train.py --from 2.6.0 --to 2.7.1 --engine venv --max-steps 500
          --out torchmatrix-results
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: torchmatrix-results
          path: torchmatrix-results
