name: Set up verbwire
description: Puts verbwire, a software RDMA card, on PATH, with rdma-core and the right to make user namespaces.

inputs:
  archive:
    description: The path of a .tar.gz from `npm run package`. Without one, verbwire is built with the runner's Node.
    required: false
    default: ""

runs:
  using: composite
  steps:
    - name: Install rdma-core
      shell: bash
      env:
        ARCHIVE: ${{ inputs.archive }}
      run: |
        packages=(ibverbs-providers ibverbs-utils libibverbs-dev librdmacm-dev binutils iproute2)
        [ -n "$ARCHIVE" ] || packages+=(gcc libc6-dev)
        apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --option DPkg::Lock::Timeout=120)
        [ "$UID" = 0 ] || apt=(sudo "${apt[@]}")
        "${apt[@]}" update
        "${apt[@]}" install --yes --no-install-recommends "${packages[@]}"

    - name: Allow user namespaces
      shell: bash
      run: |
        restriction=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        if [ "$UID" != 0 ] && [ -e "$restriction" ]; then echo 0 | sudo tee "$restriction" >/dev/null || true; fi
        unshare --map-root-user --mount --net ip link set lo up ||
          echo '::warning::User namespaces are forbidden here, so verbwire cluster will not work.'

    - name: Install verbwire
      shell: bash
      env:
        ARCHIVE: ${{ inputs.archive }}
      run: |
        folder=$(mktemp --directory "$RUNNER_TEMP/verbwire.XXXXXX")
        chmod 755 "$folder"
        if [ -n "$ARCHIVE" ]; then
          tar --extract --force-local --file "$ARCHIVE" --strip-components 1 --directory "$folder"
        elif node -e 'process.exit(+(process.versions.node.localeCompare("20.5", "en", { numeric: true }) < 0))'; then
          cp --recursive "$GITHUB_ACTION_PATH/." "$folder/source"
          (cd "$folder/source" && npm run --silent prepare)
          # It keeps this Node, whichever a later step puts on PATH.
          mkdir "$folder/bin"
          printf '#!%s\nimport("../source/bin/verbwire.js");\n' "$(node -p process.execPath)" >"$folder/bin/verbwire"
          chmod 755 "$folder/bin/verbwire"
        else
          echo '::error::Building verbwire takes Node 20.5 or later. Set one up first, or give the input "archive".'
          exit 1
        fi
        echo "$folder/bin" >>"$GITHUB_PATH"

    - name: Open the device
      shell: bash
      run: verbwire doctor
