experiments:
  - name: shop-banner
    arms:
      - {name: blue, payload: {headline: Autumn sale}}
      - {name: green, payload: {headline: Free delivery}}
      - {name: red, payload: {headline: New arrivals}}
    holdout: {arm: blue, share: 0.05}
