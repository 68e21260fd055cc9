name: detsdk
description: Audit the installed libraries, and check that a training program repeats or is still the same run.

inputs:
  program:
    description: What to verify, with its arguments and quoted as in a shell. Nothing in it is expanded.
    default: ""
  reference:
    description: The receipt to compare one run with. Without it, the program is run three times.
    default: ""
  steps:
    description: Stop after this many training steps.
    default: ""
  update:
    description: Store the run as the reference, if this is "true".
    default: "false"
  options:
    description: Further options of `detsdk verify`, such as `--timeout 600`.
    default: ""
  audit:
    description: Audit the installed libraries, unless this is "false".
    default: "true"
  python:
    description: The interpreter that has the program's libraries.
    default: python
  working-directory:
    description: The folder to run in.
    default: .

runs:
  using: composite
  steps:
    - name: Install detsdk
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      working-directory: ${{ inputs.working-directory }}
      run: '"$PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH"'

    - name: Check
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_PROGRAM: ${{ inputs.program }}
        INPUT_REFERENCE: ${{ inputs.reference }}
        INPUT_STEPS: ${{ inputs.steps }}
        INPUT_UPDATE: ${{ inputs.update }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_AUDIT: ${{ inputs.audit }}
      working-directory: ${{ inputs.working-directory }}
      run: |
        refuse() { echo "::error::$1"; exit 2; }
        for switch in "$INPUT_AUDIT" "$INPUT_UPDATE"; do
          [[ $switch == true || $switch == false ]] || refuse "audit and update must be true or false."
        done
        if [[ -z $INPUT_PROGRAM ]]; then
          [[ $INPUT_AUDIT == true && $INPUT_UPDATE == false ]] || refuse "Name the program to verify."
          [[ -z $INPUT_REFERENCE$INPUT_STEPS$INPUT_OPTIONS ]] || refuse "Name the program to verify."
        fi

        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        split='import shlex, sys; print(*(w for text in sys.argv[1:] for w in shlex.split(text)), "", sep="\0", end="")'
        "$INPUT_PYTHON" -c "$split" "$INPUT_OPTIONS" "$INPUT_PROGRAM" >"$scratch/words" ||
          refuse "The program or the options have a quote that is not closed."
        words=(verify --format markdown)
        [[ -z $INPUT_REFERENCE ]] || words+=("--reference=$INPUT_REFERENCE")
        [[ -z $INPUT_STEPS ]] || words+=("--steps=$INPUT_STEPS")
        [[ $INPUT_UPDATE == false ]] || words+=(--update)
        while IFS= read -r -d '' word; do words+=("$word"); done <"$scratch/words"

        # Both checks run, and the job gets the status of the last that fails.
        status=0
        check() {
          "$INPUT_PYTHON" -m detsdk "$@" >"$scratch/report" 2>"$scratch/errors" || status=$?
          {
            printf '## detsdk %s\n\n' "$1"
            cat "$scratch/report"
            echo
            tail -n 40 "$scratch/errors" | tr '\r' '\n' | sed 's/^/    /'
            echo
          } >"$scratch/summary"
          cat "$scratch/summary" >>"$GITHUB_STEP_SUMMARY"
          # The program's text must not be taken for the runner's commands.
          echo "::stop-commands::${scratch##*/}"
          cat "$scratch/summary"
          echo "::${scratch##*/}::"
        }
        [[ $INPUT_AUDIT == false ]] || check audit --format markdown
        [[ -z $INPUT_PROGRAM ]] || check "${words[@]}"
        exit "$status"
