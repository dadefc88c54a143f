package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/unixctl"
)

// lossWindow is for how long lost packets are counted.
const lossWindow = time.Second

var (
	lostPackets = regexp.MustCompile(`lookups: hit:\d+ missed:\d+ lost:(\d+)`)
	cachedFlows = regexp.MustCompile(`flows\s*: \(current (\d+)\).*\(limit (\d+)\)`)
)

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
	} else {
		used, usedErr = readSysctl("nf_conntrack_count")
		limit, limitErr = readSysctl("nf_conntrack_max")
		remedy = "raise the sysctl net.netfilter.nf_conntrack_max"
	}
	if err := cmp.Or(usedErr, limitErr); err != nil {
		r.skip("conntrack: %v", err)
	} else if nearlyFull(number(used), number(limit)) {
		r.fault(fmt.Sprintf("conntrack holds %d connections of %d, and drops new ones when it is full", number(used), number(limit)),
			remedy+`, and find who opens them with "ovs-appctl dpctl/dump-conntrack"`)
	}
}

func readSysctl(name string) (string, error) {
	text, err := os.ReadFile("/proc/sys/net/netfilter/" + name)
	return string(text), err
}

func (h Host) checkDatapath(ctx context.Context, r *report) {
	before, beforeErr := h.ask(ctx, "dpctl/show")
	select {
	case <-time.After(lossWindow):
	case <-ctx.Done():
	}
	after, afterErr := h.ask(ctx, "dpctl/show")
	upcalls, upcallsErr := h.ask(ctx, "upcall/show")
	err := cmp.Or(beforeErr, afterErr, upcallsErr)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		r.fault("ovs-vswitchd does not answer, and no new connection passes without it", "see its log, and restart it if it hangs")
	case err != nil:
		r.skip("the datapath: %v", err)
	default:
		judgeDatapath(before, after, upcalls, r)
	}
}

func judgeDatapath(before, after, upcalls string, r *report) {
	const findSender = `look for a flood or a scan in "ovs-appctl dpctl/dump-flows"`
	if lost := countLost(after) - countLost(before); lost > 0 {
		r.fault(fmt.Sprintf("the datapath has just lost %d packets on their way to ovs-vswitchd", lost), findSender+", and see that ovs-vswitchd gets its CPU")
	}
	for _, match := range cachedFlows.FindAllStringSubmatch(upcalls, -1) {
		if used, limit := number(match[1]), number(match[2]); nearlyFull(used, limit) {
			r.fault(fmt.Sprintf("the datapath holds %d flows of %d, and beyond that every packet is an upcall", used, limit), findSender+", or raise other_config:flow-limit")
		}
	}
}

func countLost(show string) (lost int) {
	for _, match := range lostPackets.FindAllStringSubmatch(show, -1) {
		lost += number(match[1])
	}
	return lost
}
