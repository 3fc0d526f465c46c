"""Prints how many RoCEv2 packets of a capture have the ICRC that scapy computes, how many have not, and the largest IP ID."""
import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import rdpcap

right = wrong = largest_id = 0
for packet in rdpcap(sys.argv[1]):
    if IP in packet and BTH in packet:
        is_right = packet[BTH].compute_icrc(b'') == bytes(packet[IP])[-4:]
        right += is_right
        wrong += not is_right
        largest_id = max(largest_id, packet[IP].id)
print(right, wrong, largest_id)
