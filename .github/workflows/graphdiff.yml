name: graphdiff
on: [pull_request, merge_group]
permissions:
  contents: read
  pull-requests: write
jobs:
  graphdiff:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: ./
        with:
          paths: fixtures
