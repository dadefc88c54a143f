package extensions

import (
	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/extapi"
)

// Log returns the agent's logger, with the extension's name as a field.
func (a *API) Log() *logrus.Entry { return a.host().Log }

// SetProblem marks the extension degraded for a reason of its own, which "agentctl extensions" shows,
// until it is called with nil. A new problem is logged.
func (a *API) SetProblem(err error) { a.host().SetProblem("", err) }

// SetPortProblem is SetProblem for something that the extension cannot do for one port, and that trying
// again would not mend. The problem goes with the port.
func (a *API) SetPortProblem(p Port, err error) { a.host().SetProblem(p.ID, err) }

// Counter is a number that only grows. "agentctl extensions" shows it.
type Counter struct{ m *extapi.Metric }

// Counter returns the extension's counter of this name, which is in lower case with underscores.
func (a *API) Counter(name, help string) Counter { return Counter{a.host().Metric(name, help, true)} }

// Add counts n more.
func (c Counter) Add(n uint64) { c.m.Add(float64(n)) }

// Gauge is a number that goes up and down. "agentctl extensions" shows it.
type Gauge struct{ m *extapi.Metric }

// Gauge returns the extension's gauge of this name, which is in lower case with underscores.
func (a *API) Gauge(name, help string) Gauge { return Gauge{a.host().Metric(name, help, false)} }

// Set replaces the value.
func (g Gauge) Set(value float64) { g.m.Set(value) }
