package doctor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/unixctl"
)

// lossWindow is for how long lost packets are counted.
const lossWindow = time.Second

var cachedFlows = regexp.MustCompile(`flows\s*: \(current (\d+)\).*\(limit (\d+)\)`)

func nearlyFull(used, limit int) bool { return limit > 0 && used >= limit-limit/10 }

// number reads what the kernel or the switch has printed as one.
func number(text string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(text))
	return n
}

func (h Host) ask(ctx context.Context, command string, args ...string) (string, error) {
	return unixctl.Vswitchd(ctx, h.Config.OVS.RunDir, command, args...)
}

func (h Host) checkConntrack(ctx context.Context, r *report) {
	var used, limit, remedy string
	var usedErr, limitErr error
	if br, _ := h.Switch.DB.Bridge(h.Switch.Bridges[0].Name); br.DatapathType == "netdev" {
		used, usedErr = h.ask(ctx, "dpctl/ct-get-nconns", "netdev@ovs-netdev")
		limit, limitErr = h.ask(ctx, "dpctl/ct-get-maxconns", "netdev@ovs-netdev")
		remedy = `raise the limit with "ovs-appctl dpctl/ct-set-maxconns"`
	} else if h.SharesNetwork() {
		used, usedErr = readSysctl("nf_conntrack_count")
		limit, limitErr = readSysctl("nf_conntrack_max")
		remedy = "raise the sysctl net.netfilter.nf_conntrack_max"
	}
	if err := cmp.Or(usedErr, limitErr); err != nil {
		r.skip("conntrack: %v", err)
	} else if nearlyFull(number(used), number(limit)) {
		r.fault("conntrack is nearly full, and drops new connections when it is", remedy+`, and find who opens them with "ovs-appctl dpctl/dump-conntrack"`)
		r.measured("%d of %d", number(used), number(limit))
	}
}

func readSysctl(name string) (string, error) {
	text, err := os.ReadFile("/proc/sys/net/netfilter/" + name)
	return string(text), err
}

const findSender = `look for a flood or a scan in "ovs-appctl dpctl/dump-flows"`

func (h Host) checkDatapath(ctx context.Context, r *report) {
	if lost := h.countLost(ctx); lost > 0 {
		r.fault("the datapath loses packets on their way to ovs-vswitchd", findSender+", and see that ovs-vswitchd gets its CPU")
		r.measured("%d just now", lost)
	}
	upcalls, err := h.ask(ctx, "upcall/show")
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		r.fault("ovs-vswitchd does not answer, and no new connection passes without it", "see its log, and restart it if it hangs")
	case err != nil:
		r.skip("the datapath: %v", err)
	default:
		judgeCache(upcalls, r)
	}
}

// countLost counts since the last Glance, or else for a moment.
func (h Host) countLost(ctx context.Context) uint64 {
	now, onKernel := ReadUpcalls()
	before := now
	if h.passive {
		before = *h.upcalls
		*h.upcalls = now
	} else if onKernel {
		select {
		case <-time.After(lossWindow):
		case <-ctx.Done():
		}
		now, _ = ReadUpcalls()
	}
	// A datapath that is made anew counts from zero.
	return now.Lost - min(before.Lost, now.Lost)
}

func judgeCache(upcalls string, r *report) {
	for _, match := range cachedFlows.FindAllStringSubmatch(upcalls, -1) {
		if used, limit := number(match[1]), number(match[2]); nearlyFull(used, limit) {
			r.fault("the datapath is nearly out of room for flows, and beyond that every packet is an upcall", findSender+", or raise other_config:flow-limit")
			r.measured("%d of %d", used, limit)
		}
	}
}
