package control

import (
	"bytes"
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
	query := url.Values{"bridge": {q.Bridge}, "owner": {q.Owner}, "table": {q.Table}, "port": {q.Port}, "stale": {strconv.FormatBool(q.Stale)}}
	return c.do(ctx, http.MethodGet, routeFlows+"?"+query.Encode(), nil, func(body io.Reader) error {
		// each may wait for a pager, and the agent does not.
		text, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		decoder := json.NewDecoder(bytes.NewReader(text))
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
		_, err = decoder.Token()
		return err
	})
}

// Get asks any daemon for the JSON at a route, which may have a query.
func Get[T any](ctx context.Context, c *Client, route string) (T, error) {
	var value T
	err := c.do(ctx, http.MethodGet, route, nil, func(body io.Reader) error { return json.NewDecoder(body).Decode(&value) })
	return value, err
}

func post[T, Q any](ctx context.Context, c *Client, route string, query Q) (T, error) {
	var value T
	body, err := json.Marshal(query)
	if err == nil {
		err = c.do(ctx, http.MethodPost, route, body, func(body io.Reader) error { return json.NewDecoder(body).Decode(&value) })
	}
	return value, err
}

// Text asks any daemon for what is at a route, such as its metrics.
func (c *Client) Text(ctx context.Context, route string) (text []byte, err error) {
	err = c.do(ctx, http.MethodGet, route, nil, func(body io.Reader) (err error) {
		text, err = io.ReadAll(body)
		return err
	})
	return text, err
}

func (c *Client) do(ctx context.Context, method, route string, body []byte, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://l2agent"+route, bytes.NewReader(body))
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
		message := strings.TrimSpace(string(text))
		if response.StatusCode == http.StatusConflict {
			return Refusal(message)
		}
		return errors.New(message)
	}
	if err := read(response.Body); err != nil {
		return fmt.Errorf("reading the agent's answer: %w", err)
	}
	_, _ = io.Copy(io.Discard, response.Body) // Trailers come after the body.
	if text, err := strconv.Unquote(response.Trailer.Get(errorTrailer)); err == nil {
		return errors.New(text)
	}
	return nil
}
