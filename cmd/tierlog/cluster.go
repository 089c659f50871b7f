package main

import (
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
)

// clusterFlags say how to reach a running Kafka cluster.
type clusterFlags struct {
	bootstrap, commandConfig string
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.bootstrap, "bootstrap-server", "", "a broker's `host:port`; separate several with commas")
	flags.StringVar(&f.commandConfig, "command-config", "", "a Kafka client.properties `file` with the TLS and SASL settings")
}

// given is true for --command-config alone too, so that connect refuses it.
func (f *clusterFlags) given() bool { return f.bootstrap != "" || f.commandConfig != "" }

// connect returns a client without contacting the cluster. The caller closes it.
func (f *clusterFlags) connect() (*cluster.Client, error) {
	client, err := cluster.New(f.bootstrap, f.commandConfig)
	if err != nil {
		return nil, exit.Usagef("%w", err)
	}
	return client, nil
}
