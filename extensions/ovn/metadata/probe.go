package metadata

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/l2agent/l2agent/extensions/nova"
)

// listenForProbes takes over the socket on which the Python agent hears from HAProxy. If that agent still
// answers there, it would bring back each HAProxy that we end.
func listenForProbes(ctx context.Context, path string, mode fs.FileMode) (net.Listener, error) {
	if conn, err := (&net.Dialer{}).DialContext(ctx, "unix", path); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("another metadata agent is running, and answers at %s; stop it", path)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // If it stays, listening fails and says why.
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("metadata_proxy_socket: %w", err)
	}
	socket, err := (&net.ListenConfig{}).Listen(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("metadata_proxy_socket: %w", err)
	}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(fmt.Errorf("metadata_proxy_socket: %w", err), socket.Close())
	}
	return socket, nil
}

// answerProbes says 404 to everything, which is what deployment tools' probes expect. Unlike the Python
// agent's, this socket gives out no one's data.
func answerProbes(socket net.Listener) (stop func()) {
	server := &http.Server{Handler: http.NotFoundHandler(), MaxHeaderBytes: nova.MaxHeaderBytes, ReadTimeout: 10 * time.Second}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(socket) // If it ends early, the probes say so.
	}()
	return func() {
		_ = server.Close()
		<-done
	}
}
