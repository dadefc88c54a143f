package dhcp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestExtraOptions(t *testing.T) {
	const server6 = "20010db8000000000000000000000001"
	for _, c := range []struct {
		ipv6              bool
		name, value, want string
	}{
		{false, " Option:DNS-Server ", "192.0.2.1, 192.0.2.2", "6=c0000201c0000202"},
		{false, "26", "1400", "26=0578"},
		{false, "66", "192.0.2.1", "66=3139322e302e322e31"},
		{false, "server-ip-address", "192.0.2.1", "255=c0000201"},
		{false, "time-offset", "-1", "2=ffffffff"},
		{false, "domain-search", "a.bc.,d", "119=016102626300016400"},
		{false, "sip-server", "192.0.2.1", "120=01c0000201"},
		{false, "249", "192.0.2.0/24,0.0.0.0", "249=18c0000200000000"},
		{false, "200", "1:ff", "200=01ff"},
		{false, "200", "300", "200=012c"},
		{false, "200", "1i", "200=00000001"},
		{false, "200", `"1"`, "200=31"},
		{false, "252", "a,b", "252=612c62"},
		{true, "dns-server", "[2001:db8::1]", "23=" + server6},
		{true, "option6:ntp-server", "2001:db8::1,a", "56=00010010" + server6 + "00030003016100"},
		{true, "bootfile-param", "a,bc", "60=00016100026263"},

		{false, "mtu", "70000", "from 0 to 65535"},
		{false, "mtu", "1,2", "one value"},
		{false, "router", "2001:db8::1", "not an IPv4 address"},
		{false, "121", "192.0.2.0/24", "takes pairs"},
		{false, "domain-search", "a..b", "not a domain name"},
		{false, "54", "192.0.2.1", "the protocol itself"},
		{true, "3", "1", "the protocol itself"},
		{false, "256", "1", "no such option"},
		{false, "", "1", "no such option"},
		{false, "tag:ipxe,67", "x", "not supported"},
	} {
		o, err := readOption(resource.DHCPOption{Name: c.name, Value: c.value, IPv6: c.ipv6})
		if got := fmt.Sprintf("%d=%x", o.code, o.data); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s = %s: got %s, %v; want %s", c.name, c.value, got, err, c.want)
		}
	}
}

func FuzzExtraOptions(f *testing.F) {
	f.Add("121", "192.0.2.0/24,192.0.2.1", false)
	f.Add("ntp-server", "[ff05::101],a.b", true)
	f.Add("200", "1:2", false)
	f.Fuzz(func(t *testing.T, name, value string, ipv6 bool) {
		testlab.BoundAllocations(t, len(name)+len(value))
		p := newPort(resource.DHCPOption{Name: name, Value: value, IPv6: ipv6})
		for _, request := range [][]byte{frame4(1), frame6(1, claim())} {
			if _, _, ok := readUDP(newSettings().answer(p, request)); !ok {
				t.Error("the port has no answer, or one too large")
			}
		}
	})
}

func TestTimes(t *testing.T) {
	for _, c := range []struct {
		given    [3]int
		want     [3]uint32
		reported bool
	}{
		{[3]int{800, 0, 0}, [3]uint32{800, 400, 700}, false},
		{[3]int{800, 10, 20}, [3]uint32{800, 10, 20}, false},
		{[3]int{800, 0, 20}, [3]uint32{800, 10, 20}, false},
		{[3]int{800, 780, 0}, [3]uint32{800, 780, 790}, false},
		{[3]int{-1, 0, 0}, [3]uint32{forever, forever, forever}, false},
		{[3]int{-1, 60, 0}, [3]uint32{forever, 60, forever}, false},
		{[3]int{800, 900, 1000}, [3]uint32{800, 400, 700}, true},
		{[3]int{800, 30, 20}, [3]uint32{800, 10, 20}, true},
	} {
		s := settings{duration: c.given[0], renewal: c.given[1], rebinding: c.given[2]}
		if lease, renew, rebind := s.times(); [3]uint32{lease, renew, rebind} != c.want || (s.checkTimes() != nil) != c.reported {
			t.Errorf("%v: got %d, %d, %d, %v", c.given, lease, renew, rebind, s.checkTimes())
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	bad := map[string]string{"dhcp_lease_duration": "0", "dns_domain": "a b", "metadata_address": "2001:db8::1", "server_prefix": "192.0.2.1/32"}
	for _, o := range new(settings).Options() {
		if value, ok := bad[o.Name]; ok && o.Set(value) == nil {
			t.Errorf("%s = %s was taken", o.Name, value)
		}
	}
}
