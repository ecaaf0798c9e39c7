#!/usr/bin/env bash
# Runs a command beside a Slurm cluster of one node, which exists only while the command runs:
#   scripts/one_host_slurm.sh sinfo
# It needs root, and Debian's packages slurmctld, slurmd, slurm-client, munge and iproute2.
# The daemons live in namespaces of their own. Their only network is loopback, and they end with this script.
set -euo pipefail

if [[ $$ != 1 ]]; then
  if ! command -v slurmctld slurmd munged >/dev/null || [[ $EUID != 0 ]]; then
    echo "error: run this as root, after: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2
    exit 2
  fi
  exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, glibc tells Slurm that there is no IPv4

state=$(mktemp -d /tmp/ucr-slurm.XXXXXX)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$state"' EXIT
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf

# The two GPUs are only names, so that jobs which ask for GPUs can be scheduled. They run on the CPU.
echo "Name=gpu File=/dev/null,/dev/zero" >"$state/gres.conf"
cat >"$SLURM_CONF" <<EOF
ClusterName=ucr
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 Gres=gpu:2
PartitionName=test Nodes=localhost Default=YES
EOF

mungekey --create --keyfile="$state/munge.key"
munged --foreground --key-file="$state/munge.key" --socket="$state/munge" --pid-file="$state/munge.pid" \
  --seed-file="$state/munge.seed" 2>"$state/munge.log" &
slurmctld -D >/dev/null 2>&1 &
slurmd -D >/dev/null 2>&1 &

until [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; do
  if ((SECONDS > 60)); then
    tail "$state"/*.log >&2
    echo "error: Slurm did not start" >&2
    exit 2
  fi
  sleep 1
done
if ss --no-header --listening --tcp --udp --numeric | awk '{print $5}' | grep -v '^127\.'; then
  echo "error: a daemon listens beyond loopback" >&2
  exit 2
fi

"$@"
