name: Install guardbit
description: Builds guardbit, or takes its wheel from the cache, and puts it on PATH.
# Fill in the two defaults. They are no repository variables, since a pull request from a fork may
# get none of those.
inputs:
  repository:
    description: OWNER/NAME of guardbit's repository
    default: OWNER/guardbit
  ref:
    description: A commit or tag of it
    default: COMMIT
  token:
    description: A token that can read it, if it is private
    default: ""
runs:
  using: composite
  steps:
    - id: source
      uses: actions/checkout@v4
      with:
        repository: ${{ inputs.repository }}
        ref: ${{ inputs.ref }}
        token: ${{ inputs.token || github.token }}
        path: .guardbit
        persist-credentials: false
    - uses: mamba-org/setup-micromamba@v2
      with:
        environment-file: .guardbit/environment.yml
        cache-environment: true
    # The wheel has the CUDA kernels and allocator probes only where nvcc is on PATH.
    - id: toolkit
      shell: bash
      run: echo "name=$( (nvcc --version 2>/dev/null || true) | cksum | tr ' ' -)" >>"$GITHUB_OUTPUT"
    - uses: actions/cache@v4
      with:
        path: .guardbit/wheel
        key: guardbit-${{ runner.os }}-${{ runner.arch }}-${{ steps.toolkit.outputs.name }}-${{ steps.source.outputs.commit }}
    - shell: bash -el {0}
      run: |
        if [ ! -d .guardbit/wheel ]; then
          python -m pip wheel --no-build-isolation --no-deps --wheel-dir .guardbit/wheel ./.guardbit
        fi
        python -m pip install --no-deps --force-reinstall .guardbit/wheel/guardbit-*.whl
        echo "$CONDA_PREFIX/bin" >>"$GITHUB_PATH"
