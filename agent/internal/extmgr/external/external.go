// Package external is the stand-in for an extension that is a program of its own. It passes the callbacks
// on as JSON-RPC 2.0 over a Unix socket, as docs/extending/external.md describes.
//
// To the agent it is one more extension, with a queue, a deadline and hardened bridges, so the program can do
// nothing that a built-in extension could not. The wanted flows live here, and so outlast a connection.
package external

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/extapi"
)

// timeoutFactor, times the callbacks' deadline, is how long a program may be silent when it owes a message.
const timeoutFactor = 15

// Extension stands for one program.
type Extension struct {
	name    string
	timeout time.Duration
	dryRun  bool
	socket  string
	uid     uint32
	needs   extensions.Needs

	api   *extensions.API
	hello helloResult
	quota quota
	// progress rings when a session may have become due to sync.
	progress wake.Bell
	// firstPassOver is true once the agent has handed over all the ports that it started with.
	firstPassOver, synced atomic.Bool
	// serviceOnly is what the last hello said.
	serviceOnly atomic.Bool

	// scopesMu protects scopes, and is held while one is written. scopes holds the program's own that have
	// flows, with the session that last set each.
	scopesMu sync.Mutex
	scopes   map[string]*session

	mu sync.Mutex
	// session is nil unless a program is connected and has said hello.
	session *session
	// unhandled holds the ports that the session has yet to handle before it can sync.
	unhandled set.Set[string]
}

var (
	_ extensions.APIConsumer     = (*Extension)(nil)
	_ extensions.Configurable    = (*Extension)(nil)
	_ extensions.Declarer        = (*Extension)(nil)
	_ extensions.Runner          = (*Extension)(nil)
	_ extensions.SyncReporter    = (*Extension)(nil)
	_ extensions.ConflictHandler = (*Extension)(nil)
)

// SocketPath is where an extension's program connects, unless its options say otherwise.
func SocketPath(statePath, name string) string {
	return filepath.Join(statePath, "extensions", name+".sock")
}

// New returns the stand-in for a name.
func New(name string, cfg *config.Config) *Extension {
	return &Extension{
		name: name, timeout: timeoutFactor * cfg.Agent.ExtensionTimeout, dryRun: cfg.DryRun,
		socket: SocketPath(cfg.StatePath, name), uid: uint32(os.Geteuid()),
		quota: quota{used: map[bridgeScope]usage{}}, progress: wake.NewBell(), scopes: map[string]*session{},
	}
}

// Name implements extensions.Extension.
func (x *Extension) Name() string { return x.name }

// Options implements extensions.Configurable.
func (x *Extension) Options() []extensions.Option {
	return []extensions.Option{
		{Name: "socket", Help: "Where the program connects.", Set: x.setSocket},
		{Name: "user", Help: "The one user whose program may connect.", Set: x.setUser},
		{Name: "stages", Help: "The stages in which it has a hook.", Set: x.setStages},
		{Name: "tables", Help: "How many further tables it gets.", Set: extensions.Int(&x.needs.Tables, 0, math.MaxUint8)},
		{Name: "registers", Help: "How many registers it gets.", Set: extensions.Int(&x.needs.Registers, 0, math.MaxUint8)},
		{Name: "max_flows", Default: "100000", Help: "How many flows it may have.", Set: extensions.Int(&x.quota.maxFlows, 1, 1_000_000)},
	}
}

func (x *Extension) setSocket(path string) error {
	if path != "" && !filepath.IsAbs(path) {
		return fmt.Errorf("%q is not an absolute path", path)
	}
	if path != "" {
		x.socket = path
	}
	return nil
}

func (x *Extension) setUser(name string) error {
	if name == "" {
		return nil
	}
	id := name
	if u, err := user.Lookup(name); err == nil {
		id = u.Uid
	}
	uid, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		return fmt.Errorf("there is no user %q; add it, or give a user's number", name)
	}
	x.uid = uint32(uid)
	return nil
}

func (x *Extension) setStages(list string) error {
	x.needs.Stages = nil
	for name := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		x.needs.Stages = append(x.needs.Stages, extensions.Stage(name))
	}
	return nil
}

// Needs implements extensions.Declarer. They come from the options, as tables are allotted before the program connects.
func (x *Extension) Needs() extensions.Needs { return x.needs }

// ServiceOnly is the field of extensions.Needs that the program itself gives, so it is false until one has
// connected. A dry run asks no program, and shows the ports as they will be once it has answered.
func (x *Extension) ServiceOnly() bool { return x.dryRun || x.serviceOnly.Load() }

// ConsumeAPI implements extensions.APIConsumer.
func (x *Extension) ConsumeAPI(api *extensions.API) {
	x.api = api
	x.hello = x.describeHost()
}

// Initialize implements extensions.Extension.
func (x *Extension) Initialize(context.Context) error {
	x.reportNotConnected()
	return nil
}

func (x *Extension) reportNotConnected() {
	x.api.SetProblem(fmt.Errorf("waiting for its program to connect to %s and sync; its flows stay as they are", x.socket))
}

func (x *Extension) current() *session {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.session
}

// HandlePort waits past its deadline, like any callback that ignores it: the agent then stops holding
// ports for an optional extension, and a late answer still counts.
func (x *Extension) HandlePort(ctx context.Context, p extensions.Port) error {
	s := x.current()
	if s == nil {
		return extapi.ErrNotConnected
	}
	answer, err := s.call("handle_port", encode(describePort(p)))
	if err != nil {
		return err
	}
	result, err := decode[handlePortResult](answer)
	if err == nil {
		err = x.quota.set(ctx, p.Scope(), result.Flows)
	}
	if err != nil {
		s.notify("problem", encode(problemParams{PortID: p.ID, Message: err.Error()}))
		return err
	}
	x.handled(s, p.ID)
	return nil
}

func (x *Extension) handled(s *session, portID string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.session == s {
		delete(x.unhandled, portID)
	}
	x.progress.Ring()
}

// DeletePort owes a program that is not connected nothing, as it starts afresh.
func (x *Extension) DeletePort(_ context.Context, p extensions.Port) error {
	x.quota.release(p.Scope())
	s := x.current()
	if s == nil {
		return nil
	}
	x.progress.Ring()
	_, err := s.call("delete_port", encode(describePort(p)))
	if errors.Is(err, extapi.ErrNotConnected) {
		return nil
	}
	return err
}

// Synced implements extensions.SyncReporter.
func (x *Extension) Synced() bool {
	if !x.firstPassOver.Swap(true) {
		x.progress.Ring()
	}
	return x.synced.Load()
}

// HandleConflict implements extensions.ConflictHandler.
func (x *Extension) HandleConflict(_ context.Context, c bridge.Conflict) {
	if s := x.current(); s != nil {
		s.budget.Reserve() // Each is a line in the log, so the program's next message waits for it.
		s.notify("problem", encode(problemParams{Message: c.Error()}))
	}
}
