name: Time the new cuDNN
on:
  pull_request:
    paths: [wheelbisect.toml]
permissions:
  contents: read
  pull-requests: write
jobs:
  compare:
    # A fork's code must not reach your own runner, and its token could not comment.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux] # with a GPU, and with gh
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/wheelbisect@v0.2.0
        id: wheelbisect
        with:
          args: --matrix wheelbisect.toml
      - name: Comment
        if: always() && steps.wheelbisect.outputs.markdown
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          REPORT: ${{ steps.wheelbisect.outputs.markdown }}
        run: gh pr comment "$NUMBER" --body-file "$REPORT"
