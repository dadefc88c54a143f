package oslo

import (
	"errors"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/internal/base/set"
)

// ErrWithheld is the outcome of a request that a dry run does not send.
var ErrWithheld = errors.New("not sent, as this is a dry run")

// readOnly lists, by topic, the calls that are known to change nothing on neutron-server. Names are no
// guide: get_device_details and its kin set a port to BUILD, and get_dvr_mac_address_by_host makes a row.
var readOnly = map[string][]string{
	"q-plugin": {
		"pull", "bulk_pull",
		"get_dvr_mac_address_list", "get_ports_on_host_by_subnet", "get_subnet_for_dvr",
	},
	"q-reports-plugin": {"has_alive_neutron_server"},
}

// withheld holds, by method, the requests that a dry run has not sent.
type withheld struct {
	mu      sync.Mutex
	methods set.Set[string]
}

// stops reports whether a request must not be sent. A nil withheld stops none.
func (w *withheld) stops(to Target, method string, call bool) bool {
	if w == nil || call && slices.Contains(readOnly[to.Topic], method) {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.methods.Add(method)
	return true
}

// Withheld returns the sorted methods of the requests that a dry run has not sent.
func (b *Bus) Withheld() []string {
	if b.withheld == nil {
		return nil
	}
	b.withheld.mu.Lock()
	defer b.withheld.mu.Unlock()
	return set.Sorted(b.withheld.methods)
}
