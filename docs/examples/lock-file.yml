name: Time the upgrades
on:
  pull_request:
    paths: [uv.lock]
permissions:
  contents: read
  pull-requests: write # which Dependabot's token otherwise lacks
jobs:
  compare:
    # A fork's token could not comment. The bots open their branches in your own repository.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # HEAD is the merge, and HEAD^1 the branch that it goes into
          persist-credentials: false
      - uses: OWNER/wheelbisect@v0.2.0
        id: wheelbisect
        with:
          command: bisect
          args: --good HEAD^1:uv.lock --project . --pytest tests --device cpu --budget 20m
          fail-on: regression
      - name: Comment
        if: always() && steps.wheelbisect.outputs.markdown
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          REPORT: ${{ steps.wheelbisect.outputs.markdown }}
        run: gh pr comment "$NUMBER" --body-file "$REPORT"
