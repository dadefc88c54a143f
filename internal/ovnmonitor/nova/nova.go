// Package nova sends external events to the Compute API, with a token from Keystone's Identity API v3.
// A Client is for one goroutine.
package nova

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// maxReply leaves room for the catalog of a large cloud.
const maxReply = 4 << 20

// The names of the events.
const (
	Plugged   = "network-vif-plugged"
	Unplugged = "network-vif-unplugged"
)

// Event says that a server's port has been plugged or unplugged.
type Event struct {
	Server string `json:"server_uuid"`
	Name   string `json:"name"`
	Status string `json:"status"`
	Port   string `json:"tag"`
	// Code is Nova's answer to this event, as an HTTP status.
	Code int `json:"code,omitzero"`
}

type events struct {
	Events []Event `json:"events"`
}

// Client talks to one cloud.
type Client struct {
	cfg  config.Nova
	http *http.Client

	token, endpoint string
	renew           time.Time
}

// New connects to nothing yet.
func New(cfg config.Nova, tlsConfig *tls.Config) *Client {
	return &Client{cfg: cfg, http: &http.Client{
		Timeout:   cfg.Timeout,
		Transport: &http.Transport{TLSClientConfig: tlsConfig, Proxy: http.ProxyFromEnvironment, IdleConnTimeout: 4 * time.Second},
		// A redirect would take the password or the token wherever it points.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Send makes one request, and returns the events that Nova refused for good. After an error, all are worth
// sending again.
func (c *Client) Send(ctx context.Context, batch []Event) (refused []Event, err error) {
	fresh := c.token == "" || time.Now().After(c.renew)
	if fresh {
		if err := c.authenticate(ctx); err != nil {
			return nil, err
		}
	}
	var reply events
	url := c.endpoint + "/os-server-external-events"
	response, err := c.post(ctx, url, events{batch}, &reply)
	if err != nil {
		c.token = "" // The catalog may have a new address.
		return nil, fmt.Errorf("telling Nova: %w", err)
	}
	switch response.status {
	case http.StatusOK, http.StatusMultiStatus:
	case http.StatusNotFound, http.StatusMultipleChoices:
		// The address is wrong, or a proxy has lost Nova. A server that is gone gets its 404 inside a 207.
		c.token = ""
		return nil, fmt.Errorf("%s answered with status %d; check the compute endpoint in the catalog", url, response.status)
	case http.StatusBadRequest:
		reply.Events = nil
		for _, e := range batch {
			e.Code = response.status
			reply.Events = append(reply.Events, e)
		}
	case http.StatusUnauthorized, http.StatusForbidden:
		c.token = ""
		if !fresh {
			return c.Send(ctx, batch)
		}
		return nil, fmt.Errorf("%s answered with status %d; the user in [nova] needs the right to create external events", url, response.status)
	default:
		return nil, fmt.Errorf("%s answered with status %d", url, response.status)
	}
	for _, e := range reply.Events {
		if e.Code != http.StatusOK && e.Code != 0 && len(refused) < len(batch) {
			refused = append(refused, e)
		}
	}
	return refused, nil
}

type response struct {
	status int
	token  string
}

// post decodes the body of a success. That of a failure may quote the request, and so goes nowhere.
func (c *Client) post(ctx context.Context, url string, in, out any) (response, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return response{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return response{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "ovnmonitor")
	if c.token != "" {
		request.Header.Set("X-Auth-Token", c.token)
		request.Header.Set("X-OpenStack-Nova-API-Version", "2.1")
	}
	answer, err := c.http.Do(request)
	if err != nil {
		return response{}, err
	}
	defer func() { _ = answer.Body.Close() }()
	body, err = io.ReadAll(io.LimitReader(answer.Body, maxReply))
	if err != nil {
		return response{}, err
	}
	if answer.StatusCode/100 == 2 && len(body) > 0 {
		if err := json.Unmarshal(body, out); err != nil {
			return response{}, fmt.Errorf("the answer of %s is not the expected JSON of at most %d MiB: %w", url, maxReply>>20, err)
		}
	}
	return response{answer.StatusCode, answer.Header.Get("X-Subject-Token")}, nil
}
