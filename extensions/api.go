package extensions

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/internal/exthost"
)

// ErrNoTunnelBridge is RequestTunBr's answer on a host without tunnelling.
var ErrNoTunnelBridge = errors.New("this host has no tunnel bridge, as tunnelling is off; set [agent] tunnel_types")

// API is one extension's access to the agent. It is safe for concurrent use.
type API struct{ host exthost.Host }

// NewAPI is how the agent makes an API. Extensions get theirs through [APIConsumer].
func NewAPI(host exthost.Host) *API { return &API{host} }

// RequestIntBr returns the integration bridge, hardened with the extension's cookie.
func (a *API) RequestIntBr() *bridge.Bridge { return bridge.Wrap(a.host.Int) }

// RequestTunBr returns the tunnel bridge, hardened with the extension's cookie, or ErrNoTunnelBridge.
func (a *API) RequestTunBr() (*bridge.Bridge, error) {
	if a.host.Tun.Bridge == nil {
		return nil, ErrNoTunnelBridge
	}
	return bridge.Wrap(a.host.Tun), nil
}

// Log returns the agent's logger, with the extension's name as a field.
func (a *API) Log() *logrus.Entry { return a.host.Log }

// Do runs f as a callback, and returns when the switch has acknowledged its flow edits. Unlike other
// callbacks it is not tried again: its error, or the switch's, goes to the caller. Do must not be called
// from a callback.
func (a *API) Do(ctx context.Context, f func(context.Context) error) error { return a.host.Do(ctx, f) }

// Resync has HandlePort called again for every port, and returns at once.
func (a *API) Resync() { a.host.Resync() }

// SetProblem marks the extension degraded for a reason of its own, which "agentctl extensions" shows,
// until it is called with nil. A new problem is logged.
func (a *API) SetProblem(err error) { a.host.SetProblem(err) }
