// Package extapi declares the agent's side of an extension's API object. It stands apart so that the
// public package can use it without exporting it.
package extapi

import (
	"context"
	"errors"
	"math"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc"
)

// ErrNotConnected is HandlePort's answer for an extension whose program is not connected. The port counts as not
// handled, but nothing is logged or tried again: the extension resyncs when the program returns.
var ErrNotConnected = errors.New("its program is not connected")

// ErrStopped is the answer to a job for an extension's queue once the agent is stopping.
var ErrStopped = errors.New("the agent has stopped, and runs no more callbacks")

// Host is what the agent lends to one extension. P is the public type of a port.
type Host[P any] struct {
	Owner *flowmgr.Owner
	// Tun is nil when tunnelling is off. Physical is by physical network.
	Int, Tun *flowmgr.Bridge
	Physical map[string]*flowmgr.Bridge
	// Own holds the extension's own bridges, by name.
	Own map[string]*flowmgr.Bridge
	Allocation
	Config *config.Config
	// Bus is nil if the Source has none.
	Bus rpc.Bus
	Log *logrus.Entry

	OtherHosts OtherHosts
	Services[P]
}

// Allocation is what an extension has been allotted.
type Allocation struct {
	Hooks        map[string]pipeline.Hook
	Tables       []flow.Table
	TunnelTables []flow.Table
	Registers    []int
	VLANs        []flow.VLAN
	GeneveFields []flow.Field
	// FirstZone is 0 if it has no zones.
	FirstZone uint16
}

// Services is what the extension manager does for one extension.
type Services[P any] interface {
	Do(context.Context, func(context.Context) error) error
	Resync()
	SetBypassesFilters(bool)
	// SetProblem is about the whole extension if portID is empty.
	SetProblem(portID string, err error)
	Port(id string) (P, bool)
	Ports() []P
	Punt(ctx context.Context, p P, tag string) (flow.Action, error)
	SetPortQoS(p P, q PortQoS)
	SetPorts(cookie.Scope, []OwnPort) ([]flow.OFPort, error)
	SetMirrors(cookie.Scope, []Mirror) error
	Metric(name, help string, counter bool) *Metric
}

// Metric is one number that an extension keeps. It is safe for concurrent use.
type Metric struct {
	Name, Help string
	Counter    bool
	bits       atomic.Uint64
}

// Set replaces the value, unless the new one is no finite number, which JSON could not carry.
func (m *Metric) Set(value float64) {
	if !math.IsNaN(value) && !math.IsInf(value, 0) {
		m.bits.Store(math.Float64bits(value))
	}
}

// Add adds to the value.
func (m *Metric) Add(delta float64) {
	for {
		old := m.bits.Load()
		if m.bits.CompareAndSwap(old, math.Float64bits(math.Float64frombits(old)+delta)) {
			return
		}
	}
}

// Value returns the value.
func (m *Metric) Value() float64 { return math.Float64frombits(m.bits.Load()) }
