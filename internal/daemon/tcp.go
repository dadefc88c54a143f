package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

const (
	// maxConnections bounds the memory that TCP clients can take. Further ones are closed at once.
	maxConnections = 32
	maxHeaderBytes = 16 << 10
)

// listenTCP returns nil unless an address is configured.
func listenTCP(ctx context.Context, m config.Monitoring) (net.Listener, error) {
	if !m.Listen.IsValid() {
		return nil, nil
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", m.Listen.String())
	if err != nil {
		return nil, fmt.Errorf("[monitoring] listen: %w; give each program a free port on an address of this host", err)
	}
	return listener, nil
}

// serveTCP answers on listener until ctx ends, and closes it.
func serveTCP(ctx context.Context, listener net.Listener, routes http.Handler) error {
	var open atomic.Int32
	server := &http.Server{
		Handler: routes, MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && open.Add(1) > maxConnections {
				_ = conn.Close()
			} else if state == http.StateClosed {
				open.Add(-1)
			}
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("[monitoring] listen: %w", err)
	}
	return nil
}
