package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

const (
	routeStatus     = "/v1/status"
	routePorts      = "/v1/ports"
	routeExtensions = "/v1/extensions"
	routeFlows      = "/v1/flows"
	// errorTrailer carries a failure that came after some flows had been sent.
	errorTrailer = "L2agent-Error"

	maxSocketPath  = 107
	maxHeaderBytes = 16 << 10
)

// Agent answers the socket's questions. Its methods are called concurrently.
type Agent interface {
	Status() Status
	Ports() []Port
	ExtensionStatus() []Extension
	DumpFlows(context.Context, FlowQuery, func(Flow)) error
}

// Listen opens the socket at path, in the place of one that a dead agent has left.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the control socket's path %s is over %d bytes; choose a shorter state_path", path, maxSocketPath)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, fmt.Errorf("cannot make state_path: %w", err)
	}
	if conn, err := (&net.Dialer{}).DialContext(ctx, "unix", path); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("another agent answers at %s; give each agent its own state_path", path)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(path) // If it stays, listening fails and says why.
	}
	// The file takes the mode that the socket has when it is bound, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the control socket; check state_path: %w", err)
	}
	return listener, nil
}

// Serve answers on listener until ctx ends, and closes it.
func Serve(ctx context.Context, listener net.Listener, agent Agent) error {
	mux := http.NewServeMux()
	mux.Handle("GET "+routeStatus, answer(agent.Status))
	mux.Handle("GET "+routePorts, answer(func() []Port { return append([]Port{}, agent.Ports()...) }))
	mux.Handle("GET "+routeExtensions, answer(func() []Extension { return append([]Extension{}, agent.ExtensionStatus()...) }))
	mux.HandleFunc("GET "+routeFlows, func(w http.ResponseWriter, r *http.Request) { serveFlows(w, r, agent) })
	server := &http.Server{
		Handler: mux, MaxHeaderBytes: maxHeaderBytes, ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("control socket: %w", err)
	}
	return nil
}

func answer[T Status | []Port | []Extension](get func() T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(get()) // A client that has gone needs no answer.
	}
}

func serveFlows(w http.ResponseWriter, r *http.Request, agent Agent) {
	query := r.URL.Query()
	q := FlowQuery{Bridge: query.Get("bridge"), Owner: query.Get("owner"), Table: query.Get("table"), Port: query.Get("port")}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Trailer", errorTrailer)
	out := NewFlowWriter(bufio.NewWriterSize(w, 64<<10))
	err := agent.DumpFlows(r.Context(), q, out.Write)
	if err != nil && out.Count() == 0 {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	_ = out.Close()
	if err != nil {
		w.Header().Set(errorTrailer, strconv.QuoteToASCII(err.Error()))
	}
}

// FlowWriter writes flows as one JSON array, an element a line, without holding them all.
type FlowWriter struct {
	w       *bufio.Writer
	encoder *json.Encoder
	count   int
}

// NewFlowWriter writes nothing until Write or Close.
func NewFlowWriter(w *bufio.Writer) *FlowWriter {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return &FlowWriter{w: w, encoder: encoder}
}

// Write adds a flow. Close reports any error.
func (fw *FlowWriter) Write(f Flow) {
	separator := byte(',')
	if fw.count++; fw.count == 1 {
		separator = '['
	}
	_ = fw.w.WriteByte(separator)
	_ = fw.encoder.Encode(f)
}

// Count returns the number of flows written.
func (fw *FlowWriter) Count() int { return fw.count }

// Close ends the array.
func (fw *FlowWriter) Close() error {
	if fw.count == 0 {
		_ = fw.w.WriteByte('[')
	}
	_, _ = fw.w.WriteString("]\n")
	return fw.w.Flush()
}
