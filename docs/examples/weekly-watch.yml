name: Sweep each new cuDNN
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
env:
  KNOWN_GOOD: 9.26.0.51 # raise it when you adopt a newer release
jobs:
  sweep:
    runs-on: [self-hosted, linux] # with a GPU
    steps:
      - name: List the releases
        run: python3 -m pip index versions nvidia-cudnn-cu13 > releases.txt
      # Saved only if the job passes, so a regression is reported every week until it is dealt with.
      - uses: actions/cache@v4
        id: swept
        with:
          path: releases.txt
          key: cudnn-${{ env.KNOWN_GOOD }}-${{ hashFiles('releases.txt') }}
      - uses: OWNER/wheelbisect@v0.2.0
        id: wheelbisect
        if: steps.swept.outputs.cache-hit != 'true'
        with:
          args: --cudnn ${{ env.KNOWN_GOOD }}.. --cuda 13 --workload sweep --budget 2h
          fail-on: regression
      - uses: actions/upload-artifact@v4
        if: always() && steps.wheelbisect.outputs.folder
        with:
          name: wheelbisect
          path: ${{ steps.wheelbisect.outputs.folder }}
