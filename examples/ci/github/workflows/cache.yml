# Builds guardbit on the default branch. A pull request can read that branch's cache, but not
# another pull request's.
name: guardbit cache
on:
  push:
    branches: [main] # Your default branch.
    paths: [.github/actions/install-guardbit/**]
  schedule:
    - cron: "43 3 * * 1,4" # GitHub drops an entry that has not been used for seven days.
  workflow_dispatch:
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/install-guardbit
        with:
          token: ${{ secrets.GUARDBIT_TOKEN }}
