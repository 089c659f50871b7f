package proxy

import (
	"strings"
	"testing"
)

func TestABrokersPortFollowsFromItsID(t *testing.T) {
	given, err := ParseBrokerPorts([]string{"70000 = 9400"})
	if err != nil {
		t.Fatal(err)
	}
	ports := Ports{Bootstrap: 9292, ByBroker: given}
	for id, want := range map[int32]int{0: 9293, 1001: 10294, 70000: 9400} {
		if got, err := ports.of(id); got != want || err != nil {
			t.Errorf("broker %d has port %d, want %d: %v", id, got, want, err)
		}
	}
	if _, err := ports.of(70001); err == nil || !strings.Contains(err.Error(), "--broker-port 70001=") {
		t.Errorf("an id that is too large for a port gives %v", err)
	}
	for _, settings := range []string{"1", "1=0", "-1=9400", "1=65536", "1=9400,1=9401"} {
		if _, err := ParseBrokerPorts(strings.Split(settings, ",")); err == nil {
			t.Errorf("%q was accepted", settings)
		}
	}
}
