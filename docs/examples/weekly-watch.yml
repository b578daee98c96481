name: Watch cuDNN
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  watch:
    runs-on: [self-hosted, linux] # with a GPU
    steps:
      - uses: OWNER/wheelbisect@main
        id: wheelbisect
        with:
          args: --cudnn 9.10.2.21,latest --budget 45m
          fail-on: regression
      - uses: actions/upload-artifact@v4
        if: always() && steps.wheelbisect.outputs.folder
        with:
          name: wheelbisect
          path: ${{ steps.wheelbisect.outputs.folder }}
