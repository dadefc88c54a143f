package doctor

import (
	"github.com/digitalocean/go-openvswitch/ovsnl"
)

// Upcalls counts the packets for which the kernel's datapath had no flow.
type Upcalls struct {
	// Lost are those of Missed that never reached ovs-vswitchd.
	Missed, Lost uint64
}

// ReadUpcalls reports false if this network namespace has no kernel datapath. The userspace one has no queue to lose packets from.
func ReadUpcalls() (sum Upcalls, found bool) {
	// Asking would have the kernel load the module.
	if !HasDevice("ovs-system") {
		return sum, false
	}
	client, err := ovsnl.New()
	if err != nil {
		return sum, false
	}
	defer func() { _ = client.Close() }()
	datapaths, err := client.Datapath.List()
	for _, dp := range datapaths {
		sum.Missed += dp.Stats.Missed
		sum.Lost += dp.Stats.Lost
	}
	return sum, err == nil
}
