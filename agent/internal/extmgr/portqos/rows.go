package portqos

import (
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// The rows are the Python agent's, with one more key, so that each agent can clear up after the other.
const (
	// ownerKey, in the external_ids of a QoS or Queue row, names the extension that wants it, and
	// policerKey does the same for an Interface's policing.
	ownerKey   = owned.Key
	policerKey = "l2agent-policing"
	// sharedOwner marks an uplink's QoS row, whose queues each have an owner. No extension can have the name.
	sharedOwner = "*"
	// neutronOwner is the extension that inherits the Python agent's rows.
	neutronOwner = "qos"

	limitType   = "bandwidth_limit"
	minimumType = "minimum_bandwidth"

	// maxRate is the most that HTB takes, in bits a second. Left out, it would be the link's nominal speed,
	// which for a tap is 10 Mbit/s.
	maxRate = 1<<35 - 1
	// maxQueue is the last queue number that HTB has.
	maxQueue = 0xefff
)

// ownerOf returns the owner of a row with these external_ids, and is empty for a row of the operator's.
func (r *Reconciler) ownerOf(ids map[string]string, neutrons bool) string {
	if ids[ownerKey] == "" && neutrons && r.owners[neutronOwner] != nil {
		return neutronOwner
	}
	return ids[ownerKey]
}

func (r *Reconciler) qosOwner(q vswitch.QoS) string {
	id, kind := q.ExternalIDs["id"], q.ExternalIDs["_type"]
	return r.ownerOf(q.ExternalIDs, id != "" && (kind == limitType || kind == minimumType) ||
		q.Type == "egress-policer" && len(q.ExternalIDs) == 1 && strings.HasPrefix(id, "vhu"))
}

func (r *Reconciler) queueOwner(q vswitch.Queue) string {
	ids := q.ExternalIDs
	return r.ownerOf(ids, ids["port"] != "" && ids["queue-num"] != "" && (ids["type"] == limitType || ids["type"] == minimumType))
}

func bits(kilobits uint64) string { return strconv.FormatUint(min(kilobits*1000, maxRate), 10) }

func htb(id, kind, owner string) vswitch.QoS {
	return vswitch.QoS{
		Type: "linux-htb", OtherConfig: map[string]string{"max-rate": strconv.FormatUint(maxRate, 10)},
		ExternalIDs: map[string]string{"id": id, "_type": kind, ownerKey: owner}, Queues: map[int]vswitch.Queue{},
	}
}

func queue(port, kind, owner string, number int, config map[string]string) vswitch.Queue {
	return vswitch.Queue{
		OtherConfig: config,
		ExternalIDs: map[string]string{"port": port, "type": kind, "queue-num": strconv.Itoa(number), ownerKey: owner},
	}
}

// shaper returns the rows that limit what an interface of this type is sent.
func shaper(req *request, interfaceType string) vswitch.QoS {
	limit := req.Shaping
	if strings.HasPrefix(interfaceType, "dpdk") {
		// With no bucket, a policer passes nothing.
		burst := limit.BurstKb
		if burst == 0 {
			burst = max(limit.Kbps*4/5, 1)
		}
		bytes := func(kilobits uint64) string { return strconv.FormatUint(kilobits*1000/8, 10) }
		return vswitch.QoS{
			Type: "egress-policer", OtherConfig: map[string]string{"cir": bytes(limit.Kbps), "cbs": bytes(burst)},
			ExternalIDs: map[string]string{"id": req.Interface, ownerKey: req.Owner},
		}
	}
	q := htb(req.Interface, limitType, req.Owner)
	q.Queues[0] = queue(req.Interface, limitType, req.Owner, 0, map[string]string{"max-rate": bits(limit.Kbps), "burst": bits(limit.BurstKb)})
	return q
}

func uplinkQueue(req *request) vswitch.Queue {
	return queue(req.PortID, minimumType, req.Owner, req.OFPort,
		map[string]string{"min-rate": bits(req.UplinkMinKbps), "max-rate": strconv.FormatUint(maxRate, 10)})
}

// inPlaceOf has want correct the rows of have, as far as they are ours and serve the same thing.
func (r *Reconciler) inPlaceOf(have, want vswitch.QoS) vswitch.QoS {
	if have.ExternalIDs["id"] != want.ExternalIDs["id"] || isOSVIFs(have) {
		return want
	}
	want.UUID = have.UUID
	for number, q := range want.Queues {
		if old := have.Queues[number]; r.queueOwner(old) != "" && old.ExternalIDs["port"] == q.ExternalIDs["port"] {
			q.UUID = old.UUID
			want.Queues[number] = q
		}
	}
	return want
}
