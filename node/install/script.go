package install

import "fmt"

const (
	scriptFile = "/etc/init.d/cloopd"
	scriptLog  = "/var/log/cloopd.log"
)

const scriptText = "#!/bin/sh\n" + header + `### BEGIN INIT INFO
# Provides:          cloopd
# Required-Start:    $network $remote_fs
# Required-Stop:     $network $remote_fs
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: cloopd node
### END INIT INFO
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
binary=%s dir=%s group=%s user=` + account + `
pidfile=/run/cloopd.pid
unset CLOOP_JOIN

running() { [ -s $pidfile ] && grep -qs supervise "/proc/$(cat $pidfile)/cmdline"; }
as_user() { su -s /bin/sh -c "$1" $user; }

case ${1:-} in
start)
	running && exit
	set -e
	if command -v useradd >/dev/null; then
		id $user >/dev/null 2>&1 || useradd --system --user-group --home-dir $dir --shell /bin/false $user
		[ -z "$group" ] || usermod --append --groups "$group" $user
	else
		id $user >/dev/null 2>&1 || { addgroup -S $user && adduser -S -D -H -h $dir -G $user $user; }
		[ -z "$group" ] || addgroup $user "$group"
	fi
	[ "$(stat -Lc %%U $dir)" = $user ] || chown -hR $user:$user $dir/
	cd /
	setsid su -s /bin/sh -c "exec ` + scriptFile + ` supervise" $user </dev/null 3>$pidfile >>` + scriptLog + ` 2>&1 &
	;;
supervise)
	echo $$ >&3
	exec 3>&-
	trap 'kill $! 2>/dev/null; wait; exit' TERM
	while :; do
		$binary up --dir $dir &
		wait $!
		sleep 2 &
		wait $!
	done
	;;
stop) # Workloads go on.
	running && as_user "kill $(tr -cd 0-9 <$pidfile)"
	while running; do sleep 1; done
	rm -f $pidfile
	;;
kill) as_user 'kill -KILL -1' ;;
restart) "$0" stop && "$0" start ;;
status) running || exit 3 ;;
*)
	echo "usage: $0 start|stop|restart|status|kill" >&2
	exit 2
	;;
esac
`

func (s Service) script() Plan {
	p := Plan{
		Files:   []File{{Path: scriptFile, Mode: 0o755, Text: fmt.Sprintf(scriptText, s.Binary(), s.Dir(), s.Config.Group)}},
		LogFile: scriptLog,
		Start:   Command{scriptFile, "start"},
		Stop:    Command{scriptFile, "stop"},
		Kill:    []Command{{scriptFile, "kill"}},
		Log:     Command{"tail", scriptLog},
	}
	for _, level := range "2345" {
		p.Files = append(p.Files, File{Path: fmt.Sprintf("/etc/rc%c.d/S90cloopd", level), Link: "../init.d/cloopd"})
	}
	return p
}
