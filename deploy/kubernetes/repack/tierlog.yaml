archive: s3://backups/kafka
s3-region: us-east-1
# To compress as well, run tierlog upgrade and then set this:
# archive-compression: zstd
