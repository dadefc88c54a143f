package daemon

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"time"
	"unicode"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

const (
	notifyInterval = time.Second
	// startExtension is how much longer systemd is asked to wait, again and again, for a start that is not stuck.
	startExtension = 90 * time.Second
	maxStatus      = 500
)

// notify keeps systemd informed until ctx ends, by the protocol of sd_notify(3). A peer that is away neither
// fails the start nor starves the watchdog, since a restart would not bring it back.
func (p *Process) notify(ctx context.Context) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	defer send(socket, systemd.SdNotifyStopping+"\nSTATUS=stopping")
	interval := notifyInterval
	watchdog, _ := systemd.SdWatchdogEnabled(false) // Variables that make no sense ask for no watchdog.
	if watchdog > 0 {
		interval = min(interval, watchdog/4)
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for ready := false; ; {
		h := p.health()
		started := h.Ready || h.Started
		lines := []string{"STATUS=" + oneLine(h.String())}
		switch {
		case h.State == stateStuck:
		case !ready && !started:
			lines = append(lines, fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", startExtension.Microseconds()))
		case !ready:
			lines = append(lines, systemd.SdNotifyReady)
		}
		if watchdog > 0 && h.State != stateStuck {
			lines = append(lines, systemd.SdNotifyWatchdog)
		}
		sent := send(socket, strings.Join(lines, "\n"))
		ready = ready || sent && started
		select {
		case <-tick.C:
		case <-p.changed:
		case <-ctx.Done():
			return
		}
	}
}

// send is SdNotify with a deadline, so that a manager that has stopped reading cannot hold up the exit.
func send(socket, message string) bool {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: socket, Net: "unixgram"})
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetWriteDeadline(time.Now().Add(notifyInterval))
	_, err = conn.Write([]byte(message))
	return err == nil
}

// oneLine keeps the text of a problem from passing for a further assignment.
func oneLine(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ToValidUTF8(s[:min(len(s), maxStatus)], ""))
}
