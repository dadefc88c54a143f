package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/l2agent/l2agent/internal/base/usertext"
)

const (
	routePort           = "/v1/port"
	routeDescribedPorts = "/v1/ports/described"
	routeDoctor         = "/v1/doctor"
	routeNames          = "/v1/names"
	routeDiff           = "/v1/diff"
	routeSettings       = "/v1/settings"
	routeTrace          = "/v1/trace"
	routeResync         = "/v1/resync"
	routeVerify         = "/v1/verify"
	routePurge          = "/v1/purge"

	maxQueryBytes = 16 << 10
)

// Debugger answers what only a person asks. Unlike Status, these may visit every flow or port.
type Debugger interface {
	Port(name string) (PortDetail, error)
	DescribePorts() []Port
	Names() Names
	Doctor(context.Context) Diagnosis
	Diff(context.Context) ([]Difference, error)
	Settings() Settings
	// Drops returns once the switch is watching. It closes the channel when the context ends.
	Drops(context.Context, DropQuery) (<-chan Drop, error)
	History(context.Context, EventQuery) ([]Event, error)
	Trace(context.Context, TraceQuery) (Trace, error)
	Resync(context.Context) ([]Resynced, error)
	Verify(context.Context) (Verified, error)
	Purge(context.Context, PurgeQuery) (Purged, error)
}

// Refusal is the error of a request that was understood, and would do harm or have no effect.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func addDebugRoutes(mux *http.ServeMux, d Debugger) {
	mux.Handle("GET "+routeNames, limitConcurrent(answer(d.Names)))
	mux.Handle("GET "+routeDescribedPorts, limitConcurrent(answer(func() []Port { return append([]Port{}, d.DescribePorts()...) })))
	mux.Handle("GET "+routeSettings, answer(d.Settings))
	mux.Handle("GET "+routePort, limitConcurrent(try(func(r *http.Request) (PortDetail, error) { return d.Port(r.URL.Query().Get("name")) })))
	mux.Handle("GET "+routeDiff, limitConcurrent(try(func(r *http.Request) ([]Difference, error) { return d.Diff(r.Context()) })))
	mux.Handle("POST "+routeResync, try(func(r *http.Request) ([]Resynced, error) {
		// Until the body has been read, the context does not end when the client hangs up.
		_, _ = io.Copy(io.Discard, io.LimitReader(r.Body, maxQueryBytes))
		return d.Resync(r.Context())
	}))
	mux.Handle("GET "+routeVerify, limitConcurrent(try(func(r *http.Request) (Verified, error) { return d.Verify(r.Context()) })))
	mux.Handle("GET "+routeDoctor, limitConcurrent(try(func(r *http.Request) (Diagnosis, error) { return d.Doctor(r.Context()), nil })))
	mux.Handle("POST "+routeDrops, serveDrops(d))
	mux.Handle("POST "+routeEvents, limitConcurrent(try(withQuery(d.History))))
	mux.Handle("POST "+routeTrace, limitConcurrent(try(withQuery(d.Trace))))
	mux.Handle("POST "+routePurge, limitConcurrent(try(withQuery(d.Purge))))
}

func try[T any](get func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := get(r)
		if err != nil {
			fail(w, err)
			return
		}
		answer(func() T { return value })(w, r)
	}
}

func fail(w http.ResponseWriter, err error) {
	code := http.StatusUnprocessableEntity
	if _, refused := errors.AsType[Refusal](err); refused {
		code = http.StatusConflict
	}
	http.Error(w, err.Error(), code)
}

// withQuery refuses unknown fields, as to pass over a misspelt "dry_run" would delete flows.
func withQuery[Q, T any](get func(context.Context, Q) (T, error)) func(*http.Request) (T, error) {
	return func(r *http.Request) (value T, err error) {
		var q Q
		body, err := io.ReadAll(io.LimitReader(r.Body, maxQueryBytes+1))
		if err != nil {
			return value, err
		}
		if len(body) > maxQueryBytes {
			return value, fmt.Errorf("the query is over the limit of %d KiB", maxQueryBytes>>10)
		}
		// A Decoder would pass over whatever follows the first value.
		if err := json.Unmarshal(body, new(json.RawMessage)); err != nil {
			return value, usertext.ExplainJSON(err)
		}
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&q); err != nil {
			return value, err
		}
		return get(r.Context(), q)
	}
}

// Port asks for one port, named as in a FlowQuery.
func (c *Client) Port(ctx context.Context, name string) (PortDetail, error) {
	return Get[PortDetail](ctx, c, routePort+"?name="+url.QueryEscape(name))
}

// DescribePorts is Ports, with their names, instances, projects and links.
func (c *Client) DescribePorts(ctx context.Context) ([]Port, error) {
	return Get[[]Port](ctx, c, routeDescribedPorts)
}

// Names asks what can be named in a query.
func (c *Client) Names(ctx context.Context) (Names, error) { return Get[Names](ctx, c, routeNames) }

// Diff asks how the switch's flows differ from the wanted ones.
func (c *Client) Diff(ctx context.Context) ([]Difference, error) {
	return Get[[]Difference](ctx, c, routeDiff)
}

// Doctor has the agent examine the host.
func (c *Client) Doctor(ctx context.Context) (Diagnosis, error) {
	return Get[Diagnosis](ctx, c, routeDoctor)
}

// Settings asks how the agent is configured.
func (c *Client) Settings(ctx context.Context) (Settings, error) {
	return Get[Settings](ctx, c, routeSettings)
}

// Trace asks what would become of a packet.
func (c *Client) Trace(ctx context.Context, q TraceQuery) (Trace, error) {
	return post[Trace](ctx, c, routeTrace, q)
}

// Resync has the agent go over everything again.
func (c *Client) Resync(ctx context.Context) ([]Resynced, error) {
	return post[[]Resynced](ctx, c, routeResync, struct{}{})
}

// Verify asks how the host differs from its server.
func (c *Client) Verify(ctx context.Context) (Verified, error) {
	return Get[Verified](ctx, c, routeVerify)
}

// Purge has the agent remove an owner's flows.
func (c *Client) Purge(ctx context.Context, q PurgeQuery) (Purged, error) {
	return post[Purged](ctx, c, routePurge, q)
}
