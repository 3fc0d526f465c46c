#!/bin/sh
# The `ssh` of a cluster. It becomes the command, in the host's namespaces, so it needs no daemon and no key.

fail() {
  printf 'ssh: %s\n' "$1" >&2
  exit 255
}

host= has_input=true is_background=false

# As in OpenSSH, options may follow the host too. Those that concern logging in have nothing to do here.
while :; do
  OPTIND=1
  while getopts :1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w: option; do
    case $option in
      n) has_input=false ;;
      f) is_background=true ;;
      V) echo 'the ssh of verbwire cluster' >&2 && exit ;;
      [DGLNOQRsWw]) fail "-$option does not work in a cluster, whose ssh only runs commands" ;;
      :) fail "-$OPTARG needs a value" ;;
      \?) fail "unknown option -$OPTARG" ;;
    esac
  done
  last=
  if [ "$OPTIND" -gt 1 ]; then shift $((OPTIND - 2)) && last=$1 && shift; fi
  [ -z "$host" ] || break
  [ -n "${1-}" ] || fail 'usage: ssh [options] host [command]'
  host=${1#ssh://} && host=${host##*@} && host=${host%:[0-9]*}
  shift
  [ "$last" != -- ] || break
done

case $host in
  localhost | 127.*) read -r host </proc/sys/kernel/hostname ;;
  *[A-Z]*) host=$(printf %s "$host" | tr A-Z a-z) ;;
esac
case $host in */*) false ;; *) [ -f "/dev/verbwire/hosts/$host" ] ;; esac ||
  fail "Could not resolve hostname $host: the cluster has no such host"

if $is_background; then
  "$0" -n -- "$host" "$@" &
  exit
fi

# This defines `enter`, which replaces the shell by its arguments on that host.
. "/dev/verbwire/hosts/$host"
[ $# -eq 0 ] || set -- -c -- "$*"
$has_input || exec </dev/null
enter "$@"
