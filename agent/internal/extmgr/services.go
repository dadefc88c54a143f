package extmgr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
)

var _ extapi.Services[extensions.Port] = (*worker)(nil)

func (w *worker) newAPI() *extensions.API {
	o := w.m.opts
	return sealed.New[extensions.API](extapi.Host[extensions.Port]{
		Owner: w.Owner, Int: o.Int, Tun: o.Tun, Physical: o.Physical, Grant: w.Grant, Config: o.Config, Bus: o.Bus, Log: w.log, Services: w,
	})
}

// Port implements the API's method.
func (w *worker) Port(id string) (extensions.Port, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if it := w.ports[id]; it != nil && it.port != nil {
		return *it.port, true
	}
	return extensions.Port{}, false
}

// Ports implements the API's method.
func (w *worker) Ports() []extensions.Port {
	w.mu.Lock()
	defer w.mu.Unlock()
	var ports []extensions.Port
	for _, it := range w.ports {
		if it.port != nil {
			ports = append(ports, *it.port)
		}
	}
	slices.SortFunc(ports, func(a, b extensions.Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports
}

// SetProblem implements the API's two methods.
func (w *worker) SetProblem(portID string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.problems[portID]
	if it := w.ports[portID]; err == nil || portID != "" && (it == nil || it.port == nil) {
		delete(w.problems, portID)
		return
	}
	w.problems[portID] = err
	if old == nil || old.Error() != err.Error() {
		w.errors.Write(w.logFor(portID).WithError(err), "extension reports a problem")
	}
}

// Metric implements the API's two methods.
func (w *worker) Metric(name, help string, counter bool) *extapi.Metric {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.metrics[name] == nil {
		w.metrics[name] = &extapi.Metric{Name: name, Help: help, Counter: counter}
	}
	return w.metrics[name]
}

func (w *worker) status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := Status{Owner: w.Owner, Required: w.Required(), Synced: w.synced, Queued: len(w.queue), Failures: w.failures}
	for _, name := range slices.Sorted(maps.Keys(w.metrics)) {
		s.Metrics = append(s.Metrics, w.metrics[name])
	}
	for _, err := range []error{w.stuck, w.startErr, w.runErr, firstOf(w.failing), firstOf(w.problems), firstOf(w.m.qos.Problems(w.Owner.Name))} {
		if err != nil {
			s.Problem = err.Error()
			break
		}
	}
	return s
}

// conflictProblem says how many of the extension's flows are kept off the switch by others, if any are.
func (w *worker) conflictProblem() string {
	if !w.hadConflict.Load() {
		return ""
	}
	waiting := 0
	for _, b := range w.m.bridges {
		waiting += b.FlowCounts().Owners[w.Owner.ID].Waiting
	}
	if waiting == 0 {
		return ""
	}
	return fmt.Sprintf(`%d of its flows are not in force, as they wait for others with the same table, priority and match; see "agentctl diff"`, waiting)
}

// firstOf sums up errors by port id. The empty id, for the whole extension, comes first.
func firstOf(errs map[string]error) error {
	if len(errs) == 0 {
		return nil
	}
	id := slices.Min(slices.Collect(maps.Keys(errs)))
	err := errs[id]
	if id != "" {
		err = fmt.Errorf("port %s: %w", id, err)
	}
	if len(errs) > 1 {
		err = fmt.Errorf("%w (and %d more port(s); see the log)", err, len(errs)-1)
	}
	return err
}
