package control

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
)

const (
	routeStatus     = "/v1/status"
	routePorts      = "/v1/ports"
	routeExtensions = "/v1/extensions"
	routeFlows      = "/v1/flows"
	// errorTrailer carries a failure that came after some flows had been sent.
	errorTrailer = "L2agent-Error"
)

// Agent answers the socket's questions. Its methods are called concurrently.
type Agent interface {
	Status() Status
	Ports() []Port
	ExtensionStatus() []Extension
	DumpFlows(context.Context, FlowQuery, func(Flow)) error
	Debugger
}

// Routes returns the routes of the L2 agent.
func Routes(agent Agent) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+routeStatus, answer(agent.Status))
	mux.Handle("GET "+routePorts, limitConcurrent(answer(func() []Port { return append([]Port{}, agent.Ports()...) })))
	mux.Handle("GET "+routeExtensions, answer(func() []Extension { return append([]Extension{}, agent.ExtensionStatus()...) }))
	mux.Handle("GET "+routeFlows, limitConcurrent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serveFlows(w, r, agent) })))
	addDebugRoutes(mux, agent)
	return mux
}

func serveFlows(w http.ResponseWriter, r *http.Request, agent Agent) {
	query := r.URL.Query()
	q := FlowQuery{Bridge: query.Get("bridge"), Owner: query.Get("owner"), Table: query.Get("table"), Port: query.Get("port")}
	var err error
	q.Stale, err = strconv.ParseBool(cmp.Or(query.Get("stale"), "false"))
	if err != nil {
		http.Error(w, "stale: write true or false", http.StatusUnprocessableEntity)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Trailer", errorTrailer)
	out := NewFlowWriter(bufio.NewWriterSize(w, 64<<10))
	err = agent.DumpFlows(r.Context(), q, out.Write)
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
	fw.count++
	if fw.count == 1 {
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
