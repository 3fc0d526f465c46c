#!/bin/sh
# Takes the sender's first NIC down in the middle of a stream. It needs no sleep.
#
#   verbwire cluster --hosts 2 --nics 2 -- sh failover.sh ./failover [RULE]
set -e
progress=/dev/shm/progress
mkfifo $progress
await() { while read -r line; do echo "$line"; case $line in $1*) return ;; esac; done; exit 1; }

ssh host2 "$1" receive > $progress &
receiver=$!
exec 3< $progress
await listening <&3

"$1" send 10.0.0.2 10.0.1.2 > $progress &
sender=$!
await '* carries' <&3
verbwire fault add "${2:-link-down,device=10.0.0.1}" > /dev/null
await '* carries' <&3

kill $sender
cat <&3
wait $sender
wait $receiver
