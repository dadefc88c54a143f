// Package ovnhost declares the agent's side of the OVN extension API. It stands apart so that the public
// package can use it without exporting it.
package ovnhost

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Host is what the agent lends to one extension.
type Host struct {
	// Name is the extension's.
	Name   string
	Config *config.Config
	Log    *logrus.Entry
	Services
}

// Services is what the manager does for one extension.
type Services interface {
	Do(context.Context, func(context.Context) error) error
	Schedule(name string, task func(context.Context) error)
	Transact(ctx context.Context, database string, ops []ovsdb.Op) error
	OutOfTouch(database string) time.Duration
	SetProblem(subject string, err error)
	Metric(name, help string, counter bool) *extapi.Metric
}

// Table is a table that an extension has declared.
type Table struct {
	Database, Name string
	Optional       bool
	// Columns are all that are read, and Required those that the server must have.
	Columns, Required []string
	Where             []Condition
	// Deliver calls the extension's handler. It is nil if there is none.
	Deliver func(ctx context.Context, uuid string, before, after *ovsdb.Row) error
	// Differs reports whether two states of a row look different to the extension.
	Differs func(before, after *ovsdb.Row) bool
	Attach  func(View)
	// Err is a fault in the declaration.
	Err error
}

// Condition is a clause for the server, and its counterpart for telling one extension's rows from another's.
type Condition struct {
	// All stands for every row. The other fields are then unset.
	All    bool
	Clause ovsdb.Clause
	// Column and Test tell conditions apart.
	Column, Test string
	Holds        func(*ovsdb.Row) bool
}

// View is the rows that one Table has selected.
type View interface {
	Select([]Condition)
	Row(uuid string) *ovsdb.Row
	Rows() []*ovsdb.Row
	Exists() bool
}
