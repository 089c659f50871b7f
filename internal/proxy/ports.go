package proxy

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/internal/exit"
)

// Ports says where the proxy listens. A broker's port follows from its id and the settings alone, so it is
// the same in every instance.
type Ports struct {
	// Host and Bootstrap are the address at which clients first connect, which reaches any broker.
	Host      string
	Bootstrap int
	// ByBroker overrides a broker's port, which is otherwise Bootstrap + 1 + its id.
	ByBroker map[int32]int
	// AdvertisedHost is where clients are told to connect, at ports that are higher by AdvertisedShift.
	AdvertisedHost  string
	AdvertisedShift int
}

// ParseBrokerPorts reads settings of the form ID=PORT, for Ports.ByBroker.
func ParseBrokerPorts(settings []string) (map[int32]int, error) {
	ports := map[int32]int{}
	for _, setting := range settings {
		idText, portText, _ := strings.Cut(setting, "=")
		id, idErr := strconv.ParseUint(strings.TrimSpace(idText), 10, 31)
		port, portErr := strconv.ParseUint(strings.TrimSpace(portText), 10, 16)
		if idErr != nil || portErr != nil || port == 0 {
			return nil, fmt.Errorf("%q is not ID=PORT, with a broker's node id", setting)
		}
		if _, twice := ports[int32(id)]; twice {
			return nil, fmt.Errorf("broker %d is given twice", id)
		}
		ports[int32(id)] = int(port)
	}
	return ports, nil
}

func (p Ports) of(broker int32) (int, error) {
	port := cmp.Or(p.ByBroker[broker], p.Bootstrap+1+int(broker))
	if advertised := port + p.AdvertisedShift; max(port, advertised) > math.MaxUint16 || advertised <= 0 {
		return 0, exit.Usagef("broker %d would need port %d, which does not exist: give it one with --broker-port %d=PORT", broker, max(port, advertised), broker)
	}
	return port, nil
}

func (p Ports) listenAddress(port int) string { return net.JoinHostPort(p.Host, strconv.Itoa(port)) }
