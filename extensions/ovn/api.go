package ovn

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// API is one extension's access to the agent. It is safe for concurrent use.
// An extension gets it through [APIConsumer].
type API struct{ sealedHost }

type sealedHost = sealed.Field[ovnhost.Host]

func (a *API) host() *ovnhost.Host { return sealed.Open(&a.sealedHost) }

// Host describes this host's configuration.
type Host struct {
	Name, StatePath string
	// AgentDownTime is the silence after which Neutron takes an agent for dead.
	AgentDownTime time.Duration
}

// Host describes this host. Its name in OVN is in the [OpenVSwitch] row.
func (a *API) Host() Host {
	cfg := a.host().Config
	return Host{Name: cfg.Host, StatePath: cfg.StatePath, AgentDownTime: cfg.OVN.AgentDownTime}
}

// Schedule queues a task as a callback, in the place of one of that name that is still waiting, and returns
// at once. The name should say what the task is about, as it is shown with an error.
//
// A task begins only while the picture is whole: the extension's databases are connected, every
// [Table.Select] has taken effect, and no event is waiting its turn. So a task, unlike an event, may take a
// row's absence to mean that there is none.
func (a *API) Schedule(name string, task func(context.Context) error) { a.host().Schedule(name, task) }

// Do runs f as a callback, and returns its error. It is not tried again, and does not wait for a whole picture as
// a task does. Do must not be called from a callback. Once the agent is stopping, it returns [extensions.ErrStopped] at once.
func (a *API) Do(ctx context.Context, f func(context.Context) error) error {
	return a.host().Do(ctx, f)
}

// StateDir is as [extensions.API.StateDir].
func (a *API) StateDir() (string, error) { return extapi.StateDir(a.host().Config, a.host().Name) }

// Transact runs operations, all or none, on a database of which the extension has declared a table. When it
// returns nil, the tables show the effect. If the connection is lost on the way, the outcome is unknown.
func (a *API) Transact(ctx context.Context, db Database, ops ...Operation) error {
	var wire []ovsdb.Op
	for _, op := range ops {
		wire = append(wire, op.ops...)
	}
	return a.host().Transact(ctx, string(db), wire)
}

// OutOfTouch returns for how long there has been no connection to a database, or 0 if there is one.
// Meanwhile its tables keep their last rows. A database of which no table is declared is out of touch for ever.
func (a *API) OutOfTouch(db Database) time.Duration { return a.host().OutOfTouch(string(db)) }

// Log returns the agent's logger, with the extension's name as a field.
func (a *API) Log() *logrus.Entry { return a.host().Log }

// SetProblem marks the extension degraded for a reason of its own, which "agentctl status" shows, until it is
// called with the same subject and nil. A new problem is logged.
func (a *API) SetProblem(subject string, err error) { a.host().SetProblem(subject, err) }

// Counter is a number that only grows. "agentctl extensions" and the agent's metrics show it.
type Counter struct{ m *extapi.Metric }

// Counter returns the extension's counter of this name, which is in lower case with underscores.
func (a *API) Counter(name, help string) Counter { return Counter{a.host().Metric(name, help, true)} }

// Add counts n more.
func (c Counter) Add(n uint64) { c.m.Add(float64(n)) }

// Gauge is a number that goes up and down. It is shown as a Counter is.
type Gauge struct{ m *extapi.Metric }

// Gauge returns the extension's gauge of this name, which is in lower case with underscores.
func (a *API) Gauge(name, help string) Gauge { return Gauge{a.host().Metric(name, help, false)} }

// Set replaces the value.
func (g Gauge) Set(value float64) { g.m.Set(value) }
