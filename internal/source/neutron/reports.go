package neutron

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

const (
	// reporters is the number of status calls at once. With two, one slow call holds up no other port.
	reporters = 2
	// repeatPause is the time that the server gets to show a port's new status before a report is repeated.
	repeatPause = 500 * time.Millisecond
	// maxRefusals is how often the server may fail a port that is neither plugged in nor bound here.
	maxRefusals = 10
)

type word int

const (
	saidNothing word = iota
	saidDown
	saidUp
)

// portReport is what the agent has said of a port, and what of that the server has yet to hear.
type portReport struct {
	id   string
	said word
	// down is sent before up. insist sends up even for a port that is on record as ACTIVE.
	down, up, insist bool
	// repeat is set when the server has taken back the status of a port that is up.
	repeat bool
	// retract is set when the server has a port as ACTIVE that is down.
	retract bool
	repeats int
	// noDevice is true while the port lacks only its device.
	noDevice bool
	// announced is true once up has been queued for the present migration to this host.
	announced bool

	queued   stamp
	inFlight bool
	retry    retry
	refusals int

	// home is the port's placement.home as last seen.
	home bool
	// told is the port's revision when its status was last sent, or -1, and a repeat waits from toldAt on.
	told   int64
	toldAt time.Time
}

// reports is the queue of status reports.
type reports struct {
	cache *cache
	l2pop *l2pop
	step  int

	ports map[string]*portReport
	// waiting holds the ports with something to send.
	waiting map[string]*portReport
	// ancillary holds the ports that are plugged into an ancillary bridge.
	ancillary set
	// synced is true once every port that is plugged in is followed or ancillary.
	synced bool
	// urgent and idle count the calls in flight that someone waits for, and those that only ask for tables.
	urgent, idle int
	stopping     bool
}

// batch is one update_device_list. A port is in it once at most, as the server does the ups first.
type batch struct {
	up, down []*portReport
	// tables holds, for each of up, the network whose table it asks for. It is empty without refresh_tunnels.
	tables []*table
	// idle is true if the ports are only there to ask for tables.
	idle  bool
	began stamp
}

func newReports(c *cache, l *l2pop, step int) *reports {
	return &reports{cache: c, l2pop: l, step: step, ports: map[string]*portReport{}, waiting: map[string]*portReport{}}
}

func (q *reports) port(id string) *portReport {
	if q.ports[id] == nil {
		q.ports[id] = &portReport{id: id, told: -1}
	}
	return q.ports[id]
}

func (q *reports) add(status source.PortStatus) {
	r := q.port(status.ID)
	r.noDevice = status.NoDevice
	if status.NoDevice {
		r.announced = false
		q.portChanged(r.id)
		return
	}
	r.retract = false
	delete(q.ancillary, r.id)
	if status.Up && status.Ancillary {
		q.ancillary.add(r.id)
	}
	if status.Up {
		p := q.cache.local[r.id]
		r.insist = r.insist || status.Rewired || status.Ancillary || r.said == saidDown
		r.said, r.up, r.home = saidUp, true, p != nil && p.home
		q.announce(r)
	} else {
		r.down = r.down || r.said != saidDown
		r.said, r.up, r.repeat = saidDown, false, false
	}
	q.file(r)
}

// announce tells the server, once, that a port which is migrating here is ready. The server leaves its status alone,
// and sends Nova network-vif-plugged. Nova may not start the guest here, and so make its device, until it has that.
func (q *reports) announce(r *portReport) {
	p := q.cache.local[r.id]
	switch {
	case p == nil || !p.migratingHere || !p.reportable():
		// From any other host than a migration's target, up would make a port without a device ACTIVE.
		r.announced, r.up = false, r.up && !r.noDevice
	case !r.announced && q.cache.plugs[r.id] != nil && (r.noDevice || r.said == saidUp):
		r.announced, r.up, r.insist = true, true, true
	}
}

// stillUp reports whether an up that has failed is still true.
func (r *portReport) stillUp() bool {
	if r.noDevice {
		return r.announced
	}
	return r.said != saidDown
}

// file puts a port where it now belongs: in the queue, at rest, or nowhere.
func (q *reports) file(r *portReport) {
	if r.down || r.up || r.repeat || r.retract {
		if q.waiting[r.id] == nil {
			q.waiting[r.id], r.queued = r, q.cache.tick()
		}
		return
	}
	delete(q.waiting, r.id)
	if !r.inFlight && q.cache.plugs[r.id] == nil && !q.overstated(r.id) {
		delete(q.ports, r.id)
	}
}

// overstated reports whether the server has a port as ACTIVE here that is not.
func (q *reports) overstated(id string) bool {
	if p := q.cache.local[id]; p == nil || !p.switched || !p.active {
		return false
	}
	if r := q.ports[id]; q.cache.plugs[id] != nil {
		return r != nil && (r.said == saidDown || r.noDevice)
	}
	return q.synced && !q.ancillary.has(id)
}

func (q *reports) hostSynced() {
	if q.synced {
		return
	}
	q.synced = true
	for id := range q.cache.local {
		q.portChanged(id)
	}
}

// portChanged reports a port again if the server no longer has it as it is.
func (q *reports) portChanged(id string) {
	if q.overstated(id) && !q.port(id).retract {
		// It may be the echo of an "up", with that of our "down" right behind it.
		q.port(id).retract, q.port(id).toldAt = true, time.Now()
	}
	r, p := q.ports[id], q.cache.local[id]
	if r == nil {
		return
	}
	q.announce(r)
	switch {
	case q.cache.plugs[id] == nil:
		r.repeat, r.noDevice = false, false
		if r.said == saidUp {
			r.said = saidNothing
		}
	case p == nil || !p.home:
		r.home = false
	case r.said != saidUp || !p.reportable():
	case !r.home:
		// Its binding here has been activated. What we said before that was not heeded.
		r.home, r.up, r.insist = true, true, true
	case p.active:
		r.repeats = 0
	default:
		r.repeat = true
	}
	q.file(r)
}

// prune cancels a report that would tell the server nothing new.
func (q *reports) prune(r *portReport) {
	p := q.cache.local[r.id]
	news := p == nil || p.Revision != r.told && (!p.home || !p.active)
	r.up = r.up && (r.insist || news)
	r.repeat = r.repeat && !r.up && !q.stopping && news && p != nil && p.home && p.reportable()
	r.retract = r.retract && !r.down && !q.stopping && q.overstated(r.id) && p.Revision != r.told
	q.file(r)
}

func (q *reports) hurry() {
	for _, r := range q.ports {
		r.retry = retry{}
	}
}

// next starts a call, or returns nil.
func (q *reports) next(a *alarm) *batch {
	var due []*portReport
	for _, r := range q.waiting {
		if r.inFlight {
			continue
		}
		q.prune(r)
		if (r.down || r.up || (r.repeat || r.retract) && a.due(r.toldAt.Add(backoff(repeatPause, r.repeats)))) && a.due(r.retry.at) {
			due = append(due, r)
		}
	}
	// refresh_tunnels makes the server build a table for each port of the call, so it gets calls of its own.
	b := q.tableBatch(a, false)
	if b == nil && q.idle == 0 && (len(due) == 0 || q.urgent > 0) {
		b = q.tableBatch(a, true)
	}
	if b == nil && len(due) > 0 {
		b = &batch{}
		slices.SortFunc(due, func(a, b *portReport) int { return cmp.Compare(a.queued, b.queued) })
		for _, r := range due[:min(len(due), q.step)] {
			if r.down || r.retract {
				b.down = append(b.down, r)
			} else {
				b.up = append(b.up, r)
			}
		}
	}
	if b != nil {
		q.start(b)
	}
	return b
}

// tableBatch picks one port for each network that lacks its table: one that has to be reported up anyway
// or, for an idle batch, one that has nothing to report.
func (q *reports) tableBatch(a *alarm, idle bool) *batch {
	b := &batch{idle: idle}
	for _, t := range q.l2pop.wanting {
		if q.stopping || len(b.up) == q.step {
			break
		}
		if t.refreshing {
			continue
		}
		var best *portReport
		for id := range t.plugged {
			r := q.ports[id]
			if r != nil && r.said == saidUp && !r.down && !r.inFlight && r.up != idle && q.cache.local[id].bringsTable() &&
				a.due(r.retry.at) && (best == nil || r.refusals < best.refusals) {
				best = r
			}
		}
		if best != nil {
			b.up, b.tables = append(b.up, best), append(b.tables, t)
		}
	}
	if len(b.up) == 0 {
		return nil
	}
	return b
}

func (q *reports) count(b *batch, step int) {
	if b.idle {
		q.idle += step
	} else {
		q.urgent += step
	}
}

func (q *reports) start(b *batch) {
	b.began = q.cache.tick()
	q.count(b, +1)
	for _, r := range slices.Concat(b.down, b.up) {
		r.inFlight = true
		if r.repeat || r.retract {
			r.repeats++
		}
		if p := q.cache.local[r.id]; p != nil {
			r.told = p.Revision
		}
	}
	for _, r := range b.down {
		if r.retract {
			r.said = saidDown
		}
		r.down, r.retract = false, false
		q.file(r)
	}
	for _, r := range b.up {
		r.up, r.insist, r.repeat = false, false, false
		q.file(r)
	}
	for _, t := range b.tables {
		t.refreshing = true
	}
}

// end takes the outcome of a call: it failed as a whole, or the server refused some ports.
func (q *reports) end(b *batch, failed bool, refused set, now time.Time) {
	q.count(b, -1)
	// Ports that failed together are tried again together.
	var next retry
	done := func(r *portReport) (delivered, again bool) {
		r.inFlight, r.toldAt = false, now
		if !failed && !refused.has(r.id) {
			r.retry, r.refusals = retry{}, 0
			return true, false
		}
		if next.failures == 0 {
			next = r.retry
			next.fail(now)
		}
		r.retry = next
		if !failed {
			r.refusals++
		}
		return false, r.refusals < maxRefusals || q.ancillary.has(r.id) || q.cache.plugs[r.id] != nil || q.cache.local[r.id] != nil
	}
	for _, r := range b.down {
		if _, again := done(r); again {
			r.down = true
		}
		q.file(r)
	}
	for i, r := range b.up {
		delivered, again := done(r)
		if again && r.stillUp() {
			r.up, r.told, r.insist = true, -1, r.insist || !b.idle
		}
		if len(b.tables) > 0 {
			q.l2pop.refreshEnded(b.tables[i], b.began, delivered, now)
		}
		q.file(r)
	}
}

type deviceListArgs struct {
	Up             []string `json:"devices_up"`
	Down           []string `json:"devices_down"`
	AgentID        string   `json:"agent_id"`
	Host           string   `json:"host"`
	RefreshTunnels bool     `json:"refresh_tunnels"`
}

func portIDs(reports []*portReport) []string {
	ids := make([]string, len(reports))
	for i, r := range reports {
		ids[i] = r.id
	}
	return ids
}

func (s *Source) nextReport(a *alarm) job {
	// The server takes this host's tunnel address from its state report.
	if s.l2pop.enabled && s.cfg.Agent.ReportInterval > 0 && s.state.accepted.IsZero() && !s.reports.stopping {
		return nil
	}
	b := s.reports.next(a)
	if b == nil {
		return nil
	}
	args := deviceListArgs{
		Up: portIDs(b.up), Down: portIDs(b.down),
		AgentID: s.agentID(), Host: s.cfg.Host, RefreshTunnels: len(b.tables) > 0,
	}
	return func(ctx context.Context) {
		var result struct {
			Up   []string `json:"failed_devices_up"`
			Down []string `json:"failed_devices_down"`
		}
		err := s.call(ctx, oslo.Target{Topic: pluginTopic, Version: "1.9"}, statusMethod, args, &result)
		var refused set
		refused.add(append(result.Up, result.Down...)...)
		if len(refused) > 0 {
			s.log.WithField("ports", refused.sorted()).Warn("the server failed to record the status of ports; see its log")
		}
		s.update(func() { s.reports.end(b, err != nil, refused, time.Now()) })
	}
}

// flush waits until the reports are delivered, for at most quitting_rpc_timeout.
func (s *Source) flush(ctx context.Context) {
	s.update(func() {
		s.reports.stopping = true
		s.reports.hurry()
	})
	ctx, done := context.WithTimeout(ctx, s.cfg.Agent.QuittingRPCTimeout)
	defer done()
	left := 0
	s.work(ctx, func(*alarm) job {
		for _, r := range s.reports.waiting {
			s.reports.prune(r)
		}
		left = len(s.reports.waiting) + s.reports.urgent
		if left == 0 {
			done()
		}
		return nil
	})
	if left > 0 {
		s.log.Warn("stopping with port status reports undelivered")
	}
}
