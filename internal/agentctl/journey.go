package agentctl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/agentctl/router"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

const (
	// maxHops bounds the routers that a packet meets on one host, and the hosts on its way.
	maxHops = 8
	// resumeCommand follows the text of --exec. All that could need quoting goes to its standard input.
	resumeCommand = "agentctl trace --resume --json"
	hostMark      = "{host}"
)

// hostName has nothing that a shell or ssh would act on.
var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,254}$`)

// traceHosts follows a packet on this host and then, given a command that reaches them, on others.
func (s *session) traceHosts(ctx context.Context, c *control.Client, q control.TraceQuery, command string) (control.Trace, error) {
	q.FindHost = q.FindHost || command != ""
	whole, err := traceHere(ctx, c, q)
	if err != nil || command == "" {
		return whole, err
	}
	for hops := 0; whole.Onward != nil && whole.Onward.Host != ""; hops++ {
		hop := *whole.Onward
		if hops == maxHops {
			return ended(whole, control.Dropped, "it goes round in a loop of routers"), nil
		}
		leg, err := s.traceThere(ctx, command, hop)
		if err != nil {
			return ended(whole, control.Unknown, fmt.Sprintf("it is sent to host %q, where it cannot be followed: %v", hop.Host, err)), nil
		}
		whole = joined(whole, leg)
		whole.Verdict = fmt.Sprintf("%s: on host %s, %s", leg.Fate, hop.Host, strings.TrimPrefix(leg.Verdict, leg.Fate+": "))
	}
	if whole.Fate == control.Sent {
		whole.Notes = append(whole.Notes, "no host is known to have its next hop, so it is followed no further")
	}
	return whole, nil
}

func (s *session) traceThere(ctx context.Context, command string, hop control.Hop) (leg control.Trace, err error) {
	if !hostName.MatchString(hop.Host) {
		return leg, errors.New("its name is not put into a command, as it has more than letters, digits, dots, dashes and underscores")
	}
	hop.Query.FindHost = true
	query, err := json.Marshal(hop.Query)
	if err != nil {
		return leg, err
	}
	cmd := exec.CommandContext(ctx, "sh", "-c", strings.ReplaceAll(command, hostMark, hop.Host)+" "+resumeCommand)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(query), s.stderr, time.Second
	out, err := cmd.Output()
	// A login may greet before the answer, and the exit code is 4 for a packet that is dropped.
	answer := out[max(bytes.Index(out, []byte("{\n  \"bridge\"")), 0):]
	if json.NewDecoder(bytes.NewReader(answer)).Decode(&leg) != nil || leg.Fate == "" {
		return leg, cmp.Or(err, errors.New("the command has printed no trace"))
	}
	for i := range leg.Steps {
		leg.Steps[i].Host = hop.Host
	}
	return leg, nil
}

// traceHere follows a packet through this host's switch and routers.
func traceHere(ctx context.Context, c *control.Client, q control.TraceQuery) (control.Trace, error) {
	whole, err := traceSwitch(ctx, c, q)
	for hops := 0; err == nil && whole.Onward != nil && whole.Onward.RouterMAC != ""; hops++ {
		if hops == maxHops {
			return ended(whole, control.Dropped, "it goes round in a loop of routers"), nil
		}
		in := whole.Onward.Query
		src, _ := netip.ParseAddr(in.From) // The agent has written both.
		dst, _ := netip.ParseAddr(in.To)
		crossing := router.Cross(ctx, whole.Onward.RouterMAC, router.Packet{Src: src, Dst: dst, Protocol: in.Protocol, SrcPort: in.SourcePort, DstPort: in.Port, Size: in.Size})
		whole.Steps = append(whole.Steps, crossing.Steps...)
		if crossing.Fate != "" {
			return ended(whole, crossing.Fate, crossing.Why), nil
		}
		p := crossing.Packet
		leg, err := traceSwitch(ctx, c, control.TraceQuery{
			From: crossing.OutMAC, To: p.Dst.String(), Via: crossing.NextHop, SourceIP: p.Src,
			Protocol: p.Protocol, Port: p.DstPort, SourcePort: p.SrcPort, Size: p.Size, FindHost: q.FindHost,
		})
		if err != nil {
			return ended(whole, control.Unknown, fmt.Sprintf("it leaves a router, and cannot be followed: %v", err)), nil
		}
		whole = joined(whole, leg)
	}
	return whole, err
}

// traceSwitch asks the agent, which knows nothing of floating IPs. So where that finds no port with an address, it
// looks among this host's routers.
func traceSwitch(ctx context.Context, c *control.Client, q control.TraceQuery) (control.Trace, error) {
	leg, err := c.Trace(ctx, q)
	to, toErr := netip.ParseAddr(q.To)
	switch {
	case err != nil && toErr == nil && strings.HasSuffix(err.Error(), control.NoLocalEnd):
		mac := router.FindFloating(to)
		if mac == "" {
			return leg, err
		}
		q.Arrival = &control.Arrival{Port: mac}
		return c.Trace(ctx, q)
	case err == nil && leg.Onward != nil && leg.Onward.Unlocated.IsValid():
		q.Via = router.FindFloating(leg.Onward.Unlocated)
		if q.Via == "" {
			return leg, nil
		}
		// The router may be on another network that has the same addresses.
		if routed, err := c.Trace(ctx, q); err == nil && routed.Onward != nil && routed.Onward.RouterMAC != "" {
			return routed, nil
		}
	}
	return leg, err
}

// joined keeps the first leg's packet, and takes the next one's fate.
func joined(whole, leg control.Trace) control.Trace {
	whole.Notes = append(whole.Notes, leg.Notes...)
	whole.Steps = append(whole.Steps, leg.Steps...)
	whole.Outputs, whole.Fate, whole.Verdict, whole.Onward = leg.Outputs, leg.Fate, leg.Verdict, leg.Onward
	return whole
}

func ended(whole control.Trace, fate, why string) control.Trace {
	whole.Fate, whole.Verdict, whole.Onward = fate, fate+": "+why, nil
	return whole
}
