name: torchmatrix
description: Tell whether a pull request's upgrade breaks, changes or slows a PyTorch project.
branding: {icon: check-square, color: orange}

inputs:
  args:
    description: Further arguments of `torchmatrix check`, such as `-- pytest -q`.
    default: ""
  from:
    description: The baseline. By default the commit that the pull request is merged into.
    default: ""
  to:
    description: The candidate.
    default: HEAD
  working-directory:
    description: The project's folder.
    default: .
  token:
    description: For the comment. With an empty one, no comment is made.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail, inconclusive, or error if the check did not run.
    value: ${{ steps.check.outputs.verdict }}
  results:
    description: The run's folder.
    value: ${{ steps.check.outputs.results }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/torchmatrix"
        "$RUNNER_TEMP/torchmatrix/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: cache
      uses: actions/cache/restore@v5
      with:
        # Not the downloads: the environments hold the same files.
        path: |
          ${{ runner.temp }}/torchmatrix-cache/tm-environments
          ${{ runner.temp }}/torchmatrix-cache/tm-facts
          ${{ runner.temp }}/torchmatrix-cache/tm-projects
          ${{ runner.temp }}/torchmatrix-cache/tm-pythons
        key: torchmatrix-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('**/uv.lock', '**/pylock.toml', '**/poetry.lock', '**/pyproject.toml', '**/requirements*.txt') }}
        restore-keys: torchmatrix-${{ runner.os }}-${{ runner.arch }}-
    # This step runs the pull request's code, so it is not given the token.
    - id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_FROM: ${{ inputs.from }}
        INPUT_TO: ${{ inputs.to }}
        TORCHMATRIX_CACHE: ${{ runner.temp }}/torchmatrix-cache
      run: '"$RUNNER_TEMP/torchmatrix/bin/python" -I "$GITHUB_ACTION_PATH/action/check.py"'
    - id: comment
      if: inputs.token != ''
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        REPORT: ${{ steps.check.outputs.report }}
        CHECK_NAME: ${{ steps.check.outputs.name }}
      run: '"$RUNNER_TEMP/torchmatrix/bin/python" -I "$GITHUB_ACTION_PATH/action/comment.py"'
    - id: upload
      uses: actions/upload-artifact@v7
      with:
        name: torchmatrix-${{ steps.check.outputs.name }}
        path: ${{ steps.check.outputs.results }}
        if-no-files-found: ignore
        overwrite: true
    - id: save
      if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: |
          ${{ runner.temp }}/torchmatrix-cache/tm-environments
          ${{ runner.temp }}/torchmatrix-cache/tm-facts
          ${{ runner.temp }}/torchmatrix-cache/tm-projects
          ${{ runner.temp }}/torchmatrix-cache/tm-pythons
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - id: verdict
      shell: bash
      env:
        STATUS: ${{ steps.check.outputs.status }}
      run: exit "$STATUS"
