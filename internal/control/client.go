package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
)

// ErrNoAgent means that nothing listens on the socket.
var ErrNoAgent = errors.New("no agent is running")

// Client asks an agent through its socket.
type Client struct {
	socket string
	http   http.Client
}

// NewClient connects to nothing yet.
func NewClient(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", socket)
	}
	return &Client{socket: socket, http: http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// Status asks for the agent's health.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return Get[Status](ctx, c, routeStatus)
}

// Ports asks for the ports.
func (c *Client) Ports(ctx context.Context) ([]Port, error) { return Get[[]Port](ctx, c, routePorts) }

// Extensions asks for the extensions.
func (c *Client) Extensions(ctx context.Context) ([]Extension, error) {
	return Get[[]Extension](ctx, c, routeExtensions)
}

// DumpFlows calls each for the flows that q selects. An error may follow some flows.
func (c *Client) DumpFlows(ctx context.Context, q FlowQuery, each func(Flow)) error {
	query := url.Values{"bridge": {q.Bridge}, "owner": {q.Owner}, "table": {q.Table}, "port": {q.Port}}
	return c.get(ctx, routeFlows+"?"+query.Encode(), func(decoder *json.Decoder) error {
		if _, err := decoder.Token(); err != nil {
			return err
		}
		for decoder.More() {
			var f Flow
			if err := decoder.Decode(&f); err != nil {
				return err
			}
			each(f)
		}
		_, err := decoder.Token()
		return err
	})
}

// Get asks any daemon for the JSON at a route, which may have a query.
func Get[T any](ctx context.Context, c *Client, route string) (T, error) {
	var value T
	err := c.get(ctx, route, func(decoder *json.Decoder) error { return decoder.Decode(&value) })
	return value, err
}

func (c *Client) get(ctx context.Context, route string, read func(*json.Decoder) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://l2agent"+route, nil)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w at %s", ErrNoAgent, c.socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to open %s; run this as the agent's user or as root", c.socket)
	case err != nil:
		return fmt.Errorf("the agent at %s does not answer: %w", c.socket, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxHeaderBytes))
		return errors.New(strings.TrimSpace(string(text)))
	}
	if err := read(json.NewDecoder(response.Body)); err != nil {
		return fmt.Errorf("reading the agent's answer: %w", err)
	}
	_, _ = io.Copy(io.Discard, response.Body) // Trailers come after the body.
	if text, err := strconv.Unquote(response.Trailer.Get(errorTrailer)); err == nil {
		return errors.New(text)
	}
	return nil
}
