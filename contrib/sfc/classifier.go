package sfc

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
)

// classifier picks the packets that enter a chain. An empty field picks all.
type classifier struct {
	EtherType      string `json:"ethertype"`
	Protocol       string `json:"protocol"`
	Source         string `json:"source_ip_prefix"`
	Destination    string `json:"destination_ip_prefix"`
	SourceMin      uint16 `json:"source_port_range_min"`
	SourceMax      uint16 `json:"source_port_range_max"`
	DestinationMin uint16 `json:"destination_port_range_min"`
	DestinationMax uint16 `json:"destination_port_range_max"`
}

// reversed picks the answers.
func (c classifier) reversed() classifier {
	c.Source, c.Destination = c.Destination, c.Source
	c.SourceMin, c.DestinationMin = c.DestinationMin, c.SourceMin
	c.SourceMax, c.DestinationMax = c.DestinationMax, c.SourceMax
	return c
}

func (c classifier) matches() ([]flow.Match, error) {
	if c.EtherType != "IPv4" {
		return nil, errors.New("only IPv4 can be classified, as MPLS does not say what it carries; remove the classifier")
	}
	source, errSource := parsePrefix(c.Source)
	destination, errDestination := parsePrefix(c.Destination)
	if err := errors.Join(errSource, errDestination); err != nil {
		return nil, err
	}
	base := flow.Match{flow.IPv4(), flow.Unicast()}
	if source.Bits() > 0 {
		base = append(base, flow.IPSrcNet(source))
	}
	if destination.Bits() > 0 {
		base = append(base, flow.IPDstNet(destination))
	}
	switch strings.ToLower(c.Protocol) {
	case "":
		return []flow.Match{base}, nil
	case "icmp":
		return []flow.Match{append(base, flow.ICMP())}, nil
	case "tcp":
		return c.withPorts(append(base, flow.TCP()), flow.TCPSrc, flow.TCPDst), nil
	case "udp":
		return c.withPorts(append(base, flow.UDP()), flow.UDPSrc, flow.UDPDst), nil
	}
	return nil, fmt.Errorf("protocol %.20q is not supported; use tcp, udp or icmp", c.Protocol)
}

func parsePrefix(text string) (netip.Prefix, error) {
	switch {
	case text == "":
		text = "0.0.0.0/0"
	case !strings.Contains(text, "/"):
		text += "/32"
	}
	prefix, err := netip.ParsePrefix(text)
	if err == nil && !prefix.Addr().Is4() {
		err = fmt.Errorf("%s is not IPv4; give the classifier a prefix that is", prefix)
	}
	return prefix.Masked(), err
}

// withPorts adds all fragments, which show no ports, and could otherwise go round the chain.
func (c classifier) withPorts(base flow.Match, source, destination func(uint16) flow.Condition) (matches []flow.Match) {
	for _, from := range portRange(source, c.SourceMin, c.SourceMax) {
		for _, to := range portRange(destination, c.DestinationMin, c.DestinationMax) {
			matches = append(matches, slices.Concat(base, from, to))
		}
	}
	if len(matches) == 1 && len(matches[0]) == len(base) {
		return matches
	}
	return append(matches, append(base, flow.IPFrag(flow.FragmentYes)))
}

// portRange covers a range with masked ports. An end that is 0 is open.
func portRange(port func(uint16) flow.Condition, least, most uint16) (matches []flow.Match) {
	if least == 0 && most == 0 {
		return []flow.Match{nil}
	}
	low, high := max(uint32(least), 1), uint32(most)
	if most == 0 {
		high = math.MaxUint16
	}
	for low <= high {
		size := uint32(1) << min(bits.TrailingZeros32(low), bits.Len32(high-low+1)-1)
		matches = append(matches, flow.Match{port(uint16(low)).Masked(uint64(math.MaxUint16 &^ (size - 1)))})
		low += size
	}
	return matches
}
