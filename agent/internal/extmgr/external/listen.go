package external

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// A program has a budget of tokens, and waits when it has spent them. So it cannot take the agent's processor, or the switch's.
const (
	tokensPerSecond = 1000
	tokenBurst      = 2 * tokensPerSecond
	bytesPerToken   = 1024
	// resyncTokens is the price of a connection, and of a resync.
	resyncTokens = 100
)

// Run serves one connection at a time, and turns others away.
func (x *Extension) Run(ctx context.Context) error {
	if x.dryRun {
		return nil // The socket is the real agent's.
	}
	listener, err := control.Listen(ctx, x.socket)
	if err != nil {
		return fmt.Errorf("[%s] socket: %w", x.name, err)
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	// Giving the socket to another user would take CAP_CHOWN. What keeps others out is admit.
	if x.uid != uint32(os.Geteuid()) {
		if err := os.Chmod(x.socket, 0o666); err != nil {
			return err
		}
	}

	budget := rate.NewLimiter(tokensPerSecond, tokenBurst)
	logRefusal := rate.Sometimes{Interval: 10 * time.Second}
	var holder atomic.Pointer[unix.Ucred]
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		s := newSession(conn, x.timeout, budget)
		peer, refusal := x.admit(conn.(*net.UnixConn), holder.Load())
		log := x.api.Log().WithFields(logrus.Fields{"pid": peer.Pid, "uid": peer.Uid})
		if refusal != nil {
			logRefusal.Do(func() { log.WithError(refusal).Warn("a program is turned away") })
			s.end(refusal) // A new connection has room for it, so this does not wait.
			continue
		}
		holder.Store(peer)
		serving.Go(func() {
			defer context.AfterFunc(ctx, func() { s.end(nil) })()
			err := x.serve(ctx, s, log)
			holder.Store(nil) // Before the program sees the end, and comes back.
			s.end(err)
			if ctx.Err() == nil {
				log.WithError(s.cause()).Warn("the extension's program has gone")
			}
		})
	}
}

// admit goes by what the kernel says of the peer, and not by what the peer says of itself.
func (x *Extension) admit(conn *net.UnixConn, holder *unix.Ucred) (peer *unix.Ucred, refusal error) {
	raw, err := conn.SyscallConn()
	if err == nil {
		controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		err = errors.Join(controlErr, err)
	}
	switch {
	case err != nil:
		return &unix.Ucred{}, refuse(codeDenied, "cannot tell who has connected: %v", err)
	case peer.Uid != x.uid:
		return peer, refuse(codeDenied, "user %d may not connect as %s; run the program as the one in [%[2]s] user, which by default is the agent's", peer.Uid, x.name)
	case holder != nil:
		return peer, refuse(codeBusy, "process %d is connected as %s; stop it first", holder.Pid, x.name)
	}
	return peer, nil
}
